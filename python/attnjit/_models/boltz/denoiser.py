"""The denoisers of Boltz-2 and Boltz-1 on attnjit.

They have the same layers. Boltz-2 gets the atoms' features and all biases from outside its sampler.
"""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from attnjit._models.boltz.trunk import TRANSITION_SKIPS
from attnjit.torch._diffusion import Unfit, inputs, weights
from attnjit.torch._diffusion.inputs import Inputs
from attnjit.torch._diffusion.weights import AdaLN, Block, Stack, Weights, matrix, projection
from attnjit.torch._patching import diffusion
from attnjit.torch._patching.denoiser import Denoiser
from attnjit.torch._patching.replacement import Options
from attnjit.torch._patching.structure import (
    LINEAR,
    NORM,
    RELU,
    SIGMOID,
    Submodule,
    Submodules,
    list_of,
    sequence,
)


def _adaln(m: Any) -> AdaLN:
    return AdaLN(m.a_norm, m.s_norm, scale=m.s_scale, shift=m.s_bias)


def _block(layer: Any) -> Block:
    m, transition = layer.pair_bias_attn, layer.transition
    if vars(m).get("initial_norm"):
        raise Unfit("its attention has a norm of its own")
    up, swish = matrix(transition.swish_gate[0]).chunk(2)
    return Block(
        heads=m.num_heads,
        attention_norm=_adaln(layer.adaln),
        qkvgo=(m.proj_q, m.proj_k, m.proj_v, m.proj_g, m.proj_o),
        attention_gate=layer.output_projection[0],
        transition_norm=_adaln(transition.adaln),
        ups=(swish, up, matrix(transition.a_to_b)),
        down=transition.b_to_a,
        transition_gate=transition.output_projection[0],
    )


def _transformers(m: Any) -> tuple[Any, Any, Any]:
    encoder = m.atom_attention_encoder.atom_encoder.diffusion_transformer
    return encoder, m.token_transformer, m.atom_attention_decoder.atom_decoder.diffusion_transformer


def _weights(m: Any) -> Weights:
    single, decoder = m.single_conditioner, m.atom_attention_decoder
    if vars(single).get("disable_times") or not m.atom_attention_encoder.structure_prediction:
        raise Unfit("it does not take the noise level or the coordinates")
    stacks = [Stack([_block(layer) for layer in each.layers]) for each in _transformers(m)]
    from_coordinates = m.atom_attention_encoder.r_to_q_trans  # Boltz-1 gives it seven zeros too
    out_norm, out = decoder.atom_feat_to_atom_pos_update
    return Weights(
        sigma_data=None,
        frequencies=single.fourier_embed.proj.weight[:, 0],
        phases=single.fourier_embed.proj.bias,
        noise_to_single=projection(single.fourier_to_single, single.norm_fourier),
        single_transitions=[
            weights.transition(t.norm, t.fc1, t.fc2, t.fc3) for t in single.transitions
        ],
        coordinates_to_atoms=weights.Projection(
            from_coordinates.weight[:, :3], from_coordinates.bias
        ),
        encoder=stacks[0],
        atoms_to_tokens=projection(m.atom_attention_encoder.atom_to_token_trans[0]),
        single_to_tokens=projection(m.s_to_a_linear[1], m.s_to_a_linear[0]),
        transformer=stacks[1],
        tokens_to_atoms=weights.Projection(matrix(decoder.a_to_q_trans), norm=m.a_norm),
        decoder=stacks[2],
        atoms_to_coordinates=projection(out, out_norm),
    )


def _penalty(transformer: Any, mask: Tensor) -> Tensor:
    values = (layer.pair_bias_attn.inf for layer in transformer.layers)
    return (mask.float() - 1) * weights.the_one(values, "what a mask adds")


def _first_keys(to_keys: Any, atom_mask: Tensor) -> Tensor:
    """The model hands its windows on as a function, which could be anyone's."""
    atoms, device = atom_mask.shape[-1], atom_mask.device
    first_keys = inputs.centred_windows(atoms, device)
    numbers = (torch.arange(atoms, device=device) % 251 + 1).float()[None]  # exact in bfloat16
    if not torch.equal(
        to_keys(numbers[..., None])[..., 0].float(), inputs.at_keys(numbers, first_keys)
    ):
        raise Unfit("its windows of atoms are not the model's")
    return first_keys


def _inputs(m: Any, options: Options, given: Options) -> Inputs:
    """`given` is like Boltz-2's `diffusion_conditioning`, but for the form of the tokens' bias."""
    single, features = m.single_conditioner, options["feats"]
    encoder, transformer, decoder = _transformers(m)
    joined = torch.cat([options["s_trunk"], options["s_inputs"]], -1)
    atom_mask, in_token = features["atom_pad_mask"].float(), features["atom_to_token"]
    first_keys = _first_keys(given["to_keys"], atom_mask)
    key_mask = inputs.at_keys(atom_mask, first_keys)[:, :, None]
    has_token, index = in_token.max(-1)
    if not (in_token.sum(-1) == (has_token != 0)).all():
        raise Unfit("an atom is in several tokens")

    def atom_bias(stack: Any, biases: Tensor) -> Tensor:
        return inputs.atom_bias(biases, len(stack.layers), _penalty(stack, key_mask))

    return Inputs(
        single=single.single_embed(single.norm_single(joined)).float(),
        token_penalty=_penalty(transformer, features["token_pad_mask"]),
        token_biases=given["token_biases"],
        atoms=given["q"].float(),
        atom_conditioning=given["c"].float(),
        first_keys=first_keys,
        encoder_bias=atom_bias(encoder, given["atom_enc_bias"]),
        decoder_bias=atom_bias(decoder, given["atom_dec_bias"]),
        atoms_of_tokens=inputs.atoms_of_tokens(index, has_token != 0, in_token.shape[-1], eps=1e-6),
    )


def _inputs_v2(m: Any, options: Options) -> Inputs:
    given, blocks = options["diffusion_conditioning"], len(m.token_transformer.layers)
    if not all(transformer.pair_bias_attn for transformer in _transformers(m)):
        raise Unfit("a transformer has no pair bias")
    biases = given["token_trans_bias"].unflatten(-1, (blocks, -1)).permute(3, 0, 4, 1, 2)
    return _inputs(m, options, given | {"token_biases": biases})


def _biases_v1(transformer: Any, pairs: Tensor) -> inputs.PairProjection:
    layers = [layer.pair_bias_attn.proj_z for layer in transformer.layers]
    return inputs.pair_projection(pairs, [m[0] for m in layers], [m[1] for m in layers])


def _inputs_v1(m: Any, options: Options) -> Inputs:
    features, trunk, positions = (
        options["feats"],
        options["z_trunk"],
        options["relative_position_encoding"],
    )
    pairs = inputs.in_rows(
        lambda rows: m.pairwise_conditioner(trunk[:, rows], positions[:, rows]), trunk.shape[1]
    )
    # The encoder makes the atoms' features only on the way through a step, and leaves them here.
    cache: dict[str, Any] = {}
    at_origin = torch.zeros_like(features["ref_pos"])
    m.atom_attention_encoder(features, options["s_trunk"], pairs, at_origin, model_cache=cache)
    atoms = cache["atomencoder"]
    encoder, transformer, decoder = _transformers(m)
    biases = {
        "atom_enc_bias": _biases_v1(encoder, atoms["p"]).dense(),
        "atom_dec_bias": _biases_v1(decoder, atoms["p"]).dense(),
        "token_biases": _biases_v1(transformer, pairs),
    }
    return _inputs(m, options, atoms | biases)


def _result_v1(m: Any, update: Tensor, tokens: Tensor) -> dict[str, Tensor]:
    return {"r_update": update, "token_a": m.a_norm(tokens.flatten(0, 1))}


def _skips(bias_projection: Submodule) -> Submodules:
    adaptive_norm = Submodule(
        ("AdaLN",), {"a_norm": NORM, "s_norm": NORM, "s_scale": LINEAR, "s_bias": LINEAR}
    )
    attention = {f"proj_{name}": LINEAR for name in "qkvgo"} | {"proj_z": bias_projection}
    transition = {
        "adaln": adaptive_norm,
        "swish_gate": sequence(LINEAR, Submodule(("SwiGLU",))),
        **dict.fromkeys(("a_to_b", "b_to_a"), LINEAR),
        "output_projection": sequence(LINEAR, SIGMOID),
    }
    layer = {
        "adaln": adaptive_norm,
        "pair_bias_attn": Submodule(("AttentionPairBias",), attention),
        "output_projection": sequence(LINEAR, SIGMOID),
        "transition": Submodule(("ConditionedTransitionBlock",), transition),
        "post_lnorm": Submodule(("Identity",)),
    }
    layers = list_of(Submodule(("DiffusionTransformerLayer",), layer))
    transformer = Submodule(("DiffusionTransformer",), {"layers": layers})
    atom_transformer = Submodule(("AtomTransformer",), {"diffusion_transformer": transformer})
    single = {
        "fourier_embed": Submodule(("FourierEmbedding",), {"proj": LINEAR}),
        "norm_fourier": NORM,
        "fourier_to_single": LINEAR,
        "transitions": list_of(Submodule(("Transition",), TRANSITION_SKIPS)),
    }
    encoder = {
        "r_to_q_trans": LINEAR,
        "atom_encoder": atom_transformer,
        "atom_to_token_trans": sequence(LINEAR, RELU),
    }
    decoder = {
        "a_to_q_trans": LINEAR,
        "atom_decoder": atom_transformer,
        "atom_feat_to_atom_pos_update": sequence(NORM, LINEAR),
    }
    return {
        "single_conditioner": Submodule(("SingleConditioning",), single),
        "atom_attention_encoder": Submodule(("AtomAttentionEncoder",), encoder),
        "s_to_a_linear": sequence(NORM, LINEAR),
        "token_transformer": transformer,
        "a_norm": NORM,
        "atom_attention_decoder": Submodule(("AtomAttentionDecoder",), decoder),
    }


_MODULES = "boltz.model.modules"
_READ_BY_BOTH = f"{_MODULES}.utils", "boltz.model.layers.transition"
_REARRANGE = Submodule(("Rearrange",))

DENOISER_V2 = Denoiser(
    sampler=f"{_MODULES}.diffusionv2.AtomDiffusion.sample",
    forward=f"{_MODULES}.diffusionv2.DiffusionModule.forward",
    reads=(
        *(f"{_MODULES}.{name}" for name in ("encodersv2", "transformersv2")),
        "boltz.model.layers.attentionv2",
        *_READ_BY_BOTH,
    ),
    skips=_skips(_REARRANGE),
    find=lambda call: call.module.score_model,
    weights=_weights,
    inputs=_inputs_v2,
    coordinates="r_noisy",
    level="times",
    noise_level=lambda options: options["times"][0],  # the sampler fills it with one number
    samples="multiplicity",
)
DENOISER_V1 = dataclasses.replace(
    DENOISER_V2,
    sampler=f"{_MODULES}.diffusion.AtomDiffusion.sample",
    forward=f"{_MODULES}.diffusion.DiffusionModule.forward",
    reads=(
        *(f"{_MODULES}.{name}" for name in ("encoders", "transformers")),
        "boltz.model.layers.attention",
        *_READ_BY_BOTH,
    ),
    skips=_skips(sequence(NORM, LINEAR, _REARRANGE)),
    inputs=_inputs_v1,
    without_cache={"model_cache": None},
    result=_result_v1,
)

REPLACEMENTS = *diffusion.replacements(DENOISER_V2), *diffusion.replacements(DENOISER_V1)
