"""Protenix's denoiser on attnjit."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from attnjit._models.protenix.trunk import TRANSITION_SKIPS
from attnjit.torch._diffusion import Unfit, inputs, weights
from attnjit.torch._diffusion.inputs import Inputs, batched
from attnjit.torch._diffusion.weights import AdaLN, Block, Keys, Stack, Weights, matrix, projection
from attnjit.torch._patching import attention, diffusion
from attnjit.torch._patching.denoiser import Denoiser
from attnjit.torch._patching.replacement import Options
from attnjit.torch._patching.structure import LINEAR, NORM, Submodule, list_of

_PENALTY = -1e10  # of a key that is no atom
_REFERENCE_FEATURES = (
    *("ref_pos", "ref_charge", "ref_mask", "ref_element", "ref_atom_name_chars"),
    *("atom_to_token_idx", "d_lm", "v_lm", "pad_info"),
)


def _adaln(m: Any) -> AdaLN:
    return AdaLN(m.layernorm_a, m.layernorm_s, scale=m.linear_s, shift=m.linear_nobias_s)


def _block(block: Any, in_windows: bool) -> Block:
    m, transition = block.attention_pair_bias, block.conditioned_transition_block
    mha = m.attention
    if (
        m.cross_attention_mode != in_windows
        or mha.local_attention_method != "local_cross_attention"
    ):
        raise Unfit("a block has another kind of attention than the model's")
    return Block(
        heads=mha.num_heads,
        attention_norm=_adaln(m.layernorm_a),
        key_norm=_adaln(m.layernorm_kv) if in_windows else None,
        qkvgo=(mha.linear_q, mha.linear_k, mha.linear_v, mha.linear_g, mha.linear_o),
        attention_gate=m.linear_a_last,
        transition_norm=_adaln(transition.adaln),
        ups=(matrix(transition.linear_nobias_a1), matrix(transition.linear_nobias_a2)),
        down=transition.linear_nobias_b,
        transition_gate=transition.linear_s,
    )


def _atom_stack(owner: Any) -> Stack:
    blocks = owner.atom_transformer.diffusion_transformer.blocks
    return Stack([_block(block, True) for block in blocks], Keys.OWN_NORM_OF_QUERIES_INPUT)


def _weights(m: Any) -> Weights:
    conditioning = m.diffusion_conditioning
    encoder, decoder = m.atom_attention_encoder, m.atom_attention_decoder
    return Weights(
        sigma_data=weights.the_one((m.sigma_data, conditioning.sigma_data), "sigma_data"),
        frequencies=conditioning.fourier_embedding.w,
        phases=conditioning.fourier_embedding.b,
        noise_to_single=projection(conditioning.linear_no_bias_n, conditioning.layernorm_n),
        single_transitions=[
            weights.transition(
                t.layernorm1, t.linear_no_bias_a, t.linear_no_bias_b, t.linear_no_bias
            )
            for t in (conditioning.transition_s1, conditioning.transition_s2)
        ],
        coordinates_to_atoms=projection(encoder.linear_no_bias_r),
        encoder=_atom_stack(encoder),
        atoms_to_tokens=projection(encoder.linear_no_bias_q),
        single_to_tokens=projection(m.linear_no_bias_s, m.layernorm_s),
        transformer=Stack([_block(block, False) for block in m.diffusion_transformer.blocks]),
        tokens_to_atoms=projection(decoder.linear_no_bias_a, m.layernorm_a),
        decoder=_atom_stack(decoder),
        atoms_to_coordinates=projection(decoder.linear_no_bias_out, decoder.layernorm_q),
    )


def _biases(transformer: Any, pairs: Tensor) -> inputs.PairProjection:
    layers = [block.attention_pair_bias for block in transformer.blocks]
    norms, linears = [m.layernorm_z for m in layers], [m.linear_nobias_z for m in layers]
    return inputs.pair_projection(pairs, norms, linears)


def _atom_features(m: Any, options: Options, pairs: Tensor) -> tuple[Tensor, Tensor]:
    """The encoder's: `[batch, atoms, channels]` and `[batch, windows, queries, keys, channels]`."""
    from protenix.model.modules.primitives import rearrange_qk_to_dense_trunk

    features, atom_pairs, atoms = options["input_feature_dict"], options["p_lm"], options["c_l"]
    if atom_pairs is None or atoms is None:
        reference = {name: features[name] for name in _REFERENCE_FEATURES}
        atom_pairs, atoms = m.prepare_cache(**reference, r_l=True, z=pairs.unsqueeze(-4))
    from_tokens = m.linear_no_bias_s(m.layernorm_s(options["s_trunk"]))
    atoms = batched(atoms + from_tokens[..., features["atom_to_token_idx"], :], 2)
    queries, keys, _ = rearrange_qk_to_dense_trunk(
        atoms, atoms, -2, -2, m.n_queries, m.n_keys, compute_mask=False
    )
    atom_pairs = batched(atom_pairs, 4) + m.linear_no_bias_cl(
        functional.relu(queries[..., None, :])
    )
    atom_pairs += m.linear_no_bias_cm(functional.relu(keys[..., None, :, :]))
    return atoms.float(), atom_pairs + m.small_mlp(atom_pairs)


def _inputs(m: Any, options: Options) -> Inputs:
    conditioning, encoder = m.diffusion_conditioning, m.atom_attention_encoder
    features, pairs = options["input_feature_dict"], options["pair_z"]
    index = features["atom_to_token_idx"]
    if not options.get("use_conditioning", True) or index.ndim != 1:
        raise Unfit("it is not called as in the model's own inference")
    if pairs is None:
        positions, trunk = features["relp"], options["z_trunk"]
        pairs = inputs.in_rows(
            lambda rows: conditioning.prepare_cache(
                positions[..., rows, :, :], trunk[..., rows, :, :]
            ),
            trunk.shape[-2],
        )
    joined = torch.cat([options["s_trunk"], options["s_inputs"]], -1)
    atoms, atom_pairs = _atom_features(encoder, options, pairs)
    index = index.expand(len(atoms), -1)
    is_real = torch.ones_like(index, dtype=torch.bool)
    first_keys = inputs.centred_windows(index.shape[-1], index.device)
    penalty = ~inputs.at_keys(is_real, first_keys)[:, :, None] * _PENALTY

    def atom_bias(owner: Any) -> Tensor:
        transformer = owner.atom_transformer.diffusion_transformer
        dense = _biases(transformer, atom_pairs).dense()
        return inputs.atom_bias(dense, len(transformer.blocks), penalty)

    return Inputs(
        single=batched(conditioning.linear_no_bias_s(conditioning.layernorm_s(joined)), 2).float(),
        token_penalty=None,
        token_biases=_biases(m.diffusion_transformer, batched(pairs, 3)),
        atoms=atoms,
        atom_conditioning=atoms,
        first_keys=first_keys,
        encoder_bias=atom_bias(encoder),
        decoder_bias=atom_bias(m.atom_attention_decoder),
        atoms_of_tokens=inputs.atoms_of_tokens(index, is_real, pairs.shape[-2], eps=0.0),
    )


def _noise_level(options: Options) -> Tensor:
    """The sampler broadcasts one. Its guidance, whose source is not checked, hands that on."""
    levels = options["t_hat_noise_level"]
    if any(size > 1 and step for size, step in zip(levels.shape, levels.stride(), strict=True)):
        raise Unfit("its samples have noise levels of their own")
    return levels.as_strided((), ())


_GATE = Submodule(("BiasInitLinear",))
_ADAPTIVE_NORM = Submodule(
    ("AdaptiveLayerNorm",),
    {
        **dict.fromkeys(("layernorm_a", "layernorm_s"), NORM),
        **dict.fromkeys(("linear_s", "linear_nobias_s"), LINEAR),
    },
)
_ATTENTION_SKIPS = {
    **dict.fromkeys(("layernorm_a", "layernorm_kv"), _ADAPTIVE_NORM),
    "attention": attention.WHOLE,
    "layernorm_z": NORM,
    "linear_nobias_z": LINEAR,
    "linear_a_last": _GATE,
}
_TRANSITION_SKIPS = {
    "adaln": _ADAPTIVE_NORM,
    **{f"linear_nobias_{name}": LINEAR for name in ("a1", "a2", "b")},
    "linear_s": _GATE,
}
_BLOCK_SKIPS = {
    "attention_pair_bias": Submodule(("AttentionPairBias",), _ATTENTION_SKIPS),
    "conditioned_transition_block": Submodule(("ConditionedTransitionBlock",), _TRANSITION_SKIPS),
    "drop_path": Submodule(("Identity", "DropPath"), drops=True),
}
_TRANSFORMER = Submodule(
    ("DiffusionTransformer",),
    {"blocks": list_of(Submodule(("DiffusionTransformerBlock",), _BLOCK_SKIPS))},
)
_ATOM_TRANSFORMER = Submodule(("AtomTransformer",), {"diffusion_transformer": _TRANSFORMER})
_CONDITIONING_SKIPS = {
    "fourier_embedding": Submodule(("FourierEmbedding",)),
    "layernorm_n": NORM,
    "linear_no_bias_n": LINEAR,
    **dict.fromkeys(
        ("transition_s1", "transition_s2"), Submodule(("Transition",), TRANSITION_SKIPS)
    ),
}
_ENCODER_SKIPS = {
    **dict.fromkeys(("linear_no_bias_r", "linear_no_bias_q"), LINEAR),
    "atom_transformer": _ATOM_TRANSFORMER,
}
_DECODER_SKIPS = {
    **dict.fromkeys(("linear_no_bias_a", "linear_no_bias_out"), LINEAR),
    "atom_transformer": _ATOM_TRANSFORMER,
    "layernorm_q": NORM,
}

_MODEL = "protenix.model"

DENOISER = Denoiser(
    sampler=f"{_MODEL}.protenix.Protenix.sample_diffusion",
    forward=f"{_MODEL}.modules.diffusion.DiffusionModule.forward",
    reads=(
        *(f"{_MODEL}.modules.{name}" for name in ("embedders", "primitives", "transformer")),
        *(f"{_MODEL}.{name}" for name in ("generator", "triangular.layers", "utils")),
    ),
    skips={
        "diffusion_conditioning": Submodule(("DiffusionConditioning",), _CONDITIONING_SKIPS),
        "atom_attention_encoder": Submodule(("AtomAttentionEncoder",), _ENCODER_SKIPS),
        **dict.fromkeys(("layernorm_s", "layernorm_a", "normalize"), NORM),
        "linear_no_bias_s": LINEAR,
        "diffusion_transformer": _TRANSFORMER,
        "atom_attention_decoder": Submodule(("AtomAttentionDecoder",), _DECODER_SKIPS),
    },
    find=lambda call: call.options.get("denoise_net"),
    weights=_weights,
    inputs=_inputs,
    coordinates="x_noisy",
    level="t_hat_noise_level",
    noise_level=_noise_level,
)

REPLACEMENTS = diffusion.replacements(DENOISER)
