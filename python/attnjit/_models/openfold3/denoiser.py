"""OpenFold3's denoiser on attnjit."""

from typing import Any

import torch
from torch import Tensor

from attnjit._models.openfold3.trunk import ADAPTIVE_NORM, SWIGLU, TRANSITION_SKIPS
from attnjit.torch._diffusion import Unfit, inputs, weights
from attnjit.torch._diffusion.inputs import Inputs, batched
from attnjit.torch._diffusion.weights import AdaLN, Block, Keys, Stack, Weights, matrix, projection
from attnjit.torch._patching import attention, diffusion
from attnjit.torch._patching.denoiser import Denoiser
from attnjit.torch._patching.replacement import Options
from attnjit.torch._patching.structure import (
    LINEAR,
    NORM,
    RELU,
    SIGMOID,
    Submodule,
    list_of,
    sequence,
)


def _adaln(m: Any) -> AdaLN:
    return AdaLN(m.layer_norm_a, m.layer_norm_s, scale=m.linear_g, shift=m.linear_s)


def _block(block: Any, in_windows: bool) -> Block:
    m, transition = block.attention_pair_bias, block.conditioned_transition
    mha, swiglu = m.mha, transition.swiglu
    return Block(
        heads=mha.no_heads,
        attention_norm=_adaln(m.layer_norm_a_q if in_windows else m.layer_norm_a),
        key_norm=_adaln(m.layer_norm_a_k) if in_windows else None,
        qkvgo=(mha.linear_q, mha.linear_k, mha.linear_v, mha.linear_g, mha.linear_o),
        attention_gate=m.linear_ada_out,
        transition_norm=_adaln(transition.layer_norm),
        ups=(matrix(swiglu.linear_a), matrix(swiglu.linear_b)),
        down=transition.linear_out,
        transition_gate=transition.linear_g,
    )


def _atom_stack(owner: Any) -> Stack:
    return Stack([_block(b, True) for b in owner.atom_transformer.blocks], Keys.OWN_NORM)


def _weights(m: Any) -> Weights:
    conditioning, encoder, decoder = m.diffusion_conditioning, m.atom_attn_enc, m.atom_attn_dec
    return Weights(
        sigma_data=weights.the_one((m.sigma_data, conditioning.sigma_data), "sigma_data"),
        frequencies=conditioning.fourier_emb.w,
        phases=conditioning.fourier_emb.b,
        noise_to_single=projection(conditioning.linear_n, conditioning.layer_norm_n),
        single_transitions=[
            weights.transition(t.layer_norm, t.swiglu.linear_a, t.swiglu.linear_b, t.linear_out)
            for t in conditioning.transition_s
        ],
        coordinates_to_atoms=weights.Projection(matrix(encoder.noisy_position_embedder.linear_r)),
        encoder=_atom_stack(encoder),
        atoms_to_tokens=projection(encoder.linear_q[0]),
        single_to_tokens=projection(m.linear_s, m.layer_norm_s),
        transformer=Stack([_block(block, False) for block in m.diffusion_transformer.blocks]),
        tokens_to_atoms=projection(decoder.linear_q_in, m.layer_norm_a),
        decoder=_atom_stack(decoder),
        atoms_to_coordinates=projection(decoder.linear_q_out, decoder.layer_norm),
    )


def _conditioned_pairs(m: Any, batch: Any, trunk: Tensor) -> Tensor:
    from openfold3.core.model.layers import diffusion_conditioning

    positions = diffusion_conditioning.relpos_complex(
        batch=batch, max_relative_idx=m.max_relative_idx, max_relative_chain=m.max_relative_chain
    )
    mask = batch["token_mask"]

    def conditioned(rows: slice) -> Tensor:
        z = torch.cat([trunk[..., rows, :, :], positions[..., rows, :, :].to(trunk.dtype)], -1)
        z = m.linear_z(m.layer_norm_z(z))
        pair_mask = mask[..., rows, None] * mask[..., None, :]
        for transition in m.transition_z:
            z = z + transition(z, mask=pair_mask)
        return z

    return inputs.in_rows(conditioned, mask.shape[-1])


def _biases(transformer: Any, pairs: Tensor) -> inputs.PairProjection:
    linears = [block.attention_pair_bias.linear_z for block in transformer.blocks]
    return inputs.pair_projection(pairs, [transformer.layer_norm_z], linears)


def _penalty(transformer: Any, mask: Tensor) -> Tensor:
    values = (block.attention_pair_bias.inf for block in transformer.blocks)
    return (mask.float() - 1) * weights.the_one(values, "what a mask adds")


def _first_keys(atom_mask: Tensor) -> Tensor:
    """The model shifts the windows at both ends inwards. It gives each key's atom, if any."""
    from openfold3.core.utils.atom_attention_block_utils import get_block_indices

    keys, are_absent = get_block_indices(atom_mask, inputs.QUERIES, inputs.KEYS, atom_mask.device)
    firsts = keys.int() - torch.arange(inputs.KEYS, dtype=torch.int32, device=keys.device)
    return firsts.masked_fill(are_absent, -inputs.KEYS).amax(-1)


def _inputs(m: Any, options: Options) -> Inputs:
    conditioning, encoder, batch = m.diffusion_conditioning, m.atom_attn_enc, options["batch"]
    single, pairs = options["si_trunk"], options["zij_trunk"]
    if pairs.ndim != 5 or pairs.shape[1] != 1:
        raise Unfit("its samples do not share the trunk's outputs")
    gain = 1 if options["use_conditioning"] else 0
    pairs = _conditioned_pairs(conditioning, batch, pairs if gain else pairs * 0)
    joined = torch.cat([single * gain, options["si_input"]], -1)

    at_origin = torch.zeros_like(batch["ref_pos"])
    _, atoms, atom_pairs = encoder.get_atom_reps(batch, at_origin, single, pairs)
    atom_mask, token_mask = (
        batched(batch["atom_mask"], 1).float(),
        batched(options["token_mask"], 1),
    )
    first_keys = _first_keys(atom_mask)
    key_mask = inputs.at_keys(atom_mask, first_keys)[:, :, None]

    def atom_bias(transformer: Any) -> Tensor:
        dense = _biases(transformer, batched(atom_pairs, 4)).dense()
        return inputs.atom_bias(dense, len(transformer.blocks), _penalty(transformer, key_mask))

    tokens = token_mask.shape[-1]
    index = batched(batch["atom_to_token_index"], 1).long().clamp(0, tokens - 1)
    is_real = (atom_mask != 0) & (token_mask.gather(1, index) != 0)
    return Inputs(
        single=batched(conditioning.linear_s(conditioning.layer_norm_s(joined)), 2).float(),
        token_penalty=_penalty(m.diffusion_transformer, token_mask),
        token_biases=_biases(m.diffusion_transformer, batched(pairs, 3)),
        atoms=batched(atoms, 2).float(),
        atom_conditioning=batched(atoms, 2).float(),
        first_keys=first_keys,
        encoder_bias=atom_bias(encoder.atom_transformer),
        decoder_bias=atom_bias(m.atom_attn_dec.atom_transformer),
        atoms_of_tokens=inputs.atoms_of_tokens(index, is_real, tokens, eps=1e-9),
        atom_mask=options["atom_mask"][..., None].float(),
    )


def _transformer(attention_class: str, *norms: str) -> Submodule:
    attention_skips = {
        **dict.fromkeys(norms, ADAPTIVE_NORM),
        **dict.fromkeys(("linear_ada_out", "linear_z"), LINEAR),
        "mha": attention.WHOLE,
        "sigmoid": SIGMOID,
    }
    transition_skips = {
        **dict.fromkeys(("linear_g", "linear_out"), LINEAR),
        "layer_norm": ADAPTIVE_NORM,
        "swiglu": SWIGLU,
        "sigmoid": SIGMOID,
    }
    block_skips = {
        "attention_pair_bias": Submodule((attention_class,), attention_skips),
        "conditioned_transition": Submodule(("ConditionedTransitionBlock",), transition_skips),
    }
    blocks = list_of(Submodule(("DiffusionTransformerBlock",), block_skips))
    return Submodule(("DiffusionTransformer",), {"layer_norm_z": NORM, "blocks": blocks})


_ATOM_TRANSFORMER = _transformer("CrossAttentionPairBias", "layer_norm_a_q", "layer_norm_a_k")
_CONDITIONING_SKIPS = {
    "fourier_emb": Submodule(("FourierEmbedding",)),
    "layer_norm_n": NORM,
    "linear_n": LINEAR,
    "transition_s": list_of(Submodule(("SwiGLUTransition",), TRANSITION_SKIPS)),
}
_ENCODER_SKIPS = {
    "noisy_position_embedder": Submodule(("NoisyPositionEmbedder",), {"linear_r": LINEAR}),
    "atom_transformer": _ATOM_TRANSFORMER,
    "linear_q": sequence(LINEAR, RELU),
}
_DECODER_SKIPS = {
    **dict.fromkeys(("linear_q_in", "linear_q_out"), LINEAR),
    "atom_transformer": _ATOM_TRANSFORMER,
    "layer_norm": NORM,
}

_MODEL = "openfold3.core.model"
_LAYERS = (
    "attention_pair_bias",
    "diffusion_conditioning",
    "diffusion_transformer",
    "sequence_local_atom_attention",
    "transition",
)

DENOISER = Denoiser(
    sampler=f"{_MODEL}.structure.diffusion_module.SampleDiffusion.forward",
    forward=f"{_MODEL}.structure.diffusion_module.DiffusionModule.forward",
    reads=(
        *(f"{_MODEL}.layers.{name}" for name in _LAYERS),
        *(
            f"{_MODEL}.primitives.{n}"
            for n in ("activations", "attention", "linear", "normalization")
        ),
        f"{_MODEL}.feature_embedders.input_embedders",
        "openfold3.core.utils.atom_attention_block_utils",
        "openfold3.core.utils.atomize_utils",
    ),
    skips={
        "diffusion_conditioning": Submodule(("DiffusionConditioning",), _CONDITIONING_SKIPS),
        "atom_attn_enc": Submodule(("AtomAttentionEncoder",), _ENCODER_SKIPS),
        **dict.fromkeys(("layer_norm_s", "layer_norm_a"), NORM),
        "linear_s": LINEAR,
        "diffusion_transformer": _transformer("DiffusionAttentionPairBias", "layer_norm_a"),
        "atom_attn_dec": Submodule(("AtomAttentionDecoder",), _DECODER_SKIPS),
    },
    find=lambda call: call.module.diffusion_module,
    weights=_weights,
    inputs=_inputs,
    coordinates="xl_noisy",
    level="t",
    noise_level=lambda options: options["t"],
)

REPLACEMENTS = diffusion.replacements(DENOISER)
