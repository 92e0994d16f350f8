"""The trunk of Boltz-2 and Boltz-1 on attnjit."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit.torch._patching import (
    attention,
    layouts,
    mapping,
    network,
    pair,
    projections,
    serve,
    single,
    templates,
)
from attnjit.torch._patching.mapping import Step
from attnjit.torch._patching.replacement import Call, Keep, Options, Replacement, Role
from attnjit.torch._patching.structure import (
    LINEAR,
    NORM,
    RELU,
    SILU,
    Submodule,
    Submodules,
    list_of,
    sequence,
)
from attnjit.torch._precision import asked_dtype


def with_usable_kernels(options: Options, can_run: Callable[[str], bool]) -> Options:
    if can_run("cuequivariance"):
        return options
    flags = "use_kernels", "use_cuequiv_mul", "use_cuequiv_attn"
    return options | {flag: False for flag in flags if flag in options}


def _triangle_core(call: Call) -> Any:
    return attention.openfold_attention(call, (call.options["mask_bias"], call.options["tri_bias"]))


def _normed(norm: Any, x: Tensor, heads: int) -> Tensor:
    normed: Tensor = norm(x.unflatten(-1, (heads, -1)))
    return normed.flatten(-2)


def _biased(call: Call, s: Tensor, keys: Tensor, bias: Tensor, mask: Tensor) -> Any:
    """The samples of one input follow each other in the first dimension, and share its bias."""
    m, samples = call.module, call.options.get("multiplicity", 1)

    def by_input(x: Tensor) -> Tensor:
        return x.unflatten(0, (-1, samples))

    q, k = m.proj_q(s), m.proj_k(keys)
    if getattr(m, "use_qk_norm", False) and not call.is_known:  # BoltzGen's, on each head
        q, k = _normed(m.q_norm, q, m.num_heads), _normed(m.k_norm, k, m.num_heads)
    q, k, v, gate = map(by_input, (q, k, m.proj_v(keys), m.proj_g(s)))
    penalty = by_input((mask.float() - 1) * m.inf)[..., None, None, :]
    out = attention.attend(
        (q, k, v, gate),
        m.num_heads,
        bias.unsqueeze(1),
        penalty,
        call.precision,
        in_float32=True,
    )
    return m.proj_o(out.flatten(0, 1))


def _projected(module: Any, z: Tensor) -> Any:
    return module.proj_z(z)


def _pair_bias(call: Call) -> Any:
    norm, linear, to_heads = call.module.proj_z
    if to_heads.pattern != _TO_HEADS:
        return Keep("it arranges its heads in another way")
    return projections.pair_bias(call, norm, linear, call.options["z"])


def _bias(call: Call) -> Any:
    """The bias is a part of its own, though it has no method to replace."""
    m, z = call.module, call.options["z"]
    is_ready = not getattr(m, "compute_pair_bias", True)
    if is_ready or call.options.get("to_keys") is not None:  # the latter is of atoms
        return m.proj_z(z)
    return serve.serve(_PAIR_BIAS, Call(m, {"z": z}, _projected, call.settings), None)


def _attention_v2(call: Call) -> Any:
    m, options = call.module, call.options
    if (keep := attention.objection(options["s"], m.head_dim)) is not None:
        return keep
    return _biased(call, options["s"], options["k_in"], _bias(call), options["mask"])


def _attention_v1(call: Call) -> Any:
    m, options = call.module, call.options
    s, mask, windows = options["s"], options["mask"], options.get("to_keys")
    if (keep := attention.objection(s, m.head_dim)) is not None:
        return keep
    keys = s = m.norm_s(s) if m.initial_norm else s
    if windows is not None:
        keys, mask = windows(s), windows(mask[..., None])[..., 0]
    cache = {} if options.get("model_cache") is None else options["model_cache"]
    if "z" not in cache:
        cache["z"] = _bias(call)
    return _biased(call, s, keys, cache["z"], mask)


_outgoing = functools.partial(layouts.stacked_trimul, incoming=False)
_incoming = functools.partial(layouts.stacked_trimul, incoming=True)


def _transition(m: Any, _: Options) -> Options:
    return dict(norm=m.norm, a=m.fc1, b=m.fc2, out=m.fc3)


_STEPS = (
    Step("tri_mul_out", "trimul", _outgoing),
    Step("tri_mul_in", "trimul", _incoming),
    Step("tri_att_start", "triangle_attention", layouts.triangle_attention),
    Step("tri_att_end", "triangle_attention", layouts.triangle_attention),
    Step("transition_z", "transition", _transition),
)
_MSA_TRANSITION = Step("msa_transition", "transition", _transition)


def _draw_dropout_masks(count: int, shape: Sequence[int], device: torch.device) -> None:
    """Boltz draws them in inference too, so a seed's noise comes after them."""
    for _ in range(count):
        torch.rand(shape, dtype=torch.float32, device=device)


def _widened(x: Tensor) -> Tensor:
    """A stock block multiplies by those masks, which are float32."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _pair_block(call: Call) -> Any:
    given = call.options["z"]
    wide = _widened(given)
    z = pair.block(call, lambda: mapping.layers_of(call, _STEPS), wide, in_place=wide is not given)
    if not isinstance(z, Keep):
        _draw_dropout_masks(4, z.shape[:2], z.device)
    return z


def _single_layers(m: Any) -> single.Layers | None:
    attention, transition = m.attention, m.transition_s
    if not getattr(attention, "compute_pair_bias", False):
        return None
    z_norm, z_linear, to_heads = attention.proj_z
    if to_heads.pattern != _TO_HEADS:
        return None
    norms = m.pre_norm_s, z_norm, transition.norm
    of_attention = (getattr(attention, f"proj_{name}") for name in "qkvgo")
    linears = *of_attention, z_linear, transition.fc1, transition.fc2, transition.fc3
    holders = m.pre_norm_s, attention, transition
    return single.Layers(holders, norms, linears, attention.num_heads, attention.inf)


def _own_single(m: Any, s: Tensor, z: Tensor, mask: Tensor) -> Any:
    normed = m.pre_norm_s(s)
    s = s + m.attention(s=normed, z=z, mask=mask.float(), k_in=normed)
    return s + m.transition_s(s)


def _block(call: Call) -> Any:
    m, z = call.module, _pair_block(call)
    if isinstance(z, Keep):
        return z
    with torch.autocast("cuda", enabled=False):
        s = _update_single(call, s=call.options["s"].float(), z=z, mask=call.options["mask"])
        return m.s_post_norm(s), z


def _mean_of(
    call: Call, layer: Any, m: Tensor, mask: Tensor, residual: Tensor | None = None
) -> Tensor | Keep:
    linears = layer.proj_a, layer.proj_b, layer.proj_o
    return projections.outer_product_mean(call, layer.norm, linears, m, mask, residual=residual)


def _average_of(
    call: Call, layer: Any, m: Tensor, z: Tensor, mask: Tensor, residual: bool = False
) -> Tensor | Keep:
    norms, linears = (
        (layer.norm_m, layer.norm_z),
        (layer.proj_z, layer.proj_m, layer.proj_g, layer.proj_o),
    )
    return projections.pair_weighted_average(call, norms, linears, m, z, mask, layer.inf, residual)


def _outer_product_mean(call: Call) -> Any:
    return _mean_of(call, call.module, call.options["m"], call.options["mask"])


def _pair_weighted_average(call: Call) -> Any:
    options = call.options
    return _average_of(call, call.module, options["m"], options["z"], options["mask"])


def _msa_block(call: Call) -> Any:
    """Adds each update inside its kernel. The layers of a kept block give their own reasons."""
    m, options = call.module, call.options
    if m.training or not call.settings.keep.isdisjoint(_MSA_LAYERS):
        return Keep(None)
    msa, z, mask = _widened(options["m"]), _widened(options["z"]), options["token_mask"]
    transition = pair.fit(mapping.layers_of(call, [_MSA_TRANSITION])[0], msa, None, call.precision)
    if isinstance(transition, Keep):
        return Keep(None)
    averaged = _average_of(call, m.pair_weighted_averaging, msa, z, mask, residual=True)
    if isinstance(averaged, Keep):
        return Keep(None)
    msa = transition.run(averaged, None, residual=True, in_place=True)
    updated = _mean_of(call, m.outer_product_mean, msa, options["msa_mask"], residual=z)
    if isinstance(updated, Keep):
        return Keep(None)
    call.can_start_again = False
    _draw_dropout_masks(1, msa.shape[:2], msa.device)
    chunk, use_kernels = options.get("chunk_size_tri_attn"), options.get("use_kernels", False)
    return m.pairformer_layer(updated, mask, chunk, use_kernels=use_kernels), msa


def _templates(call: Call) -> Any:
    """A job with no template runs the stack on a masked one, and multiplies the result by zero."""
    m, z, masks = call.module, call.options["z"], call.options["feats"]["template_mask"]
    if torch.compiler.is_compiling() or masks.any():
        return Keep(None)
    if (
        keep := templates.objection(call, _TEMPLATE_SKIPS) or pair.inner_objection([m.u_proj])
    ) is not None:
        return keep
    rows = masks.shape[:2].numel(), z.shape[1]
    _draw_dropout_masks(4 * len(m.pairformer.layers), rows, z.device)
    return torch.zeros_like(z, dtype=asked_dtype(z))


def _diffusion_conditioning(call: Call) -> Any:
    """Makes the biases of all token blocks in one pass over the pairs."""
    m, options = call.module, call.options
    if torch.is_grad_enabled():  # z may need gradients, though none of the arguments does
        return Keep("it needs gradients")
    norms, linears = zip(*m.token_trans_proj_z, strict=True)
    if (keep := projections.bias_objection(norms, linears, options["z_trunk"])) is not None:
        return keep
    z = m.pairwise_conditioner(options["z_trunk"], options["relative_position_encoding"])
    q, c, p, to_keys = m.atom_encoder(feats=options["feats"], s_trunk=options["s_trunk"], z=z)
    atom_biases = [
        torch.cat([layer(p) for layer in layers], -1)
        for layers in (m.atom_enc_proj_z, m.atom_dec_proj_z)
    ]
    biases = projections.pair_biases(call, norms, linears, z)
    return q, c, to_keys, *atom_biases, biases.permute(1, 3, 4, 0, 2).flatten(-2)


_LAYERS = "boltz.model.layers"
_TO_HEADS = "b ... h -> b h ..."
_MODULES = "boltz.model.modules"
_CORE = f"{_LAYERS}.triangular_attention.primitives"
_TRIANGLE = f"{_LAYERS}.triangular_attention.attention"
_TRIMUL = f"{_LAYERS}.triangular_mult"
_TRANSITION = f"{_LAYERS}.transition"
_IN_A_BLOCK = _CORE, _TRIANGLE, _TRIMUL, _TRANSITION, f"{_LAYERS}.dropout"

_ATTENTION_SKIPS = {"layer_norm": NORM, "linear": LINEAR, "mha": attention.WHOLE}
_TRIMUL_SKIPS = {
    **dict.fromkeys(("norm_in", "norm_out"), NORM),
    **dict.fromkeys(("p_in", "g_in", "p_out", "g_out"), LINEAR),
}
TRANSITION_SKIPS = {"norm": NORM, "fc1": LINEAR, "fc2": LINEAR, "fc3": LINEAR, "silu": SILU}
_BLOCK_SKIPS = {
    "tri_mul_out": Submodule(("TriangleMultiplicationOutgoing",), _TRIMUL_SKIPS),
    "tri_mul_in": Submodule(("TriangleMultiplicationIncoming",), _TRIMUL_SKIPS),
    **dict.fromkeys(
        ("tri_att_start", "tri_att_end"),
        Submodule(("TriangleAttention", "TriangleAttentionEndingNode"), _ATTENTION_SKIPS),
    ),
    "transition_z": Submodule(("Transition",), TRANSITION_SKIPS),
}
_MEAN_SKIPS = {"norm": NORM, **{f"proj_{name}": LINEAR for name in "abo"}}
_AVERAGE_SKIPS = {"norm_m": NORM, "norm_z": NORM, **{f"proj_{name}": LINEAR for name in "zmgo"}}
_MSA_LAYERS = "outer product mean", "pair-weighted averaging"
_MSA_BLOCK_SKIPS = {
    "pair_weighted_averaging": Submodule(("PairWeightedAveraging",), _AVERAGE_SKIPS),
    "msa_transition": Submodule(("Transition",), TRANSITION_SKIPS),
    "outer_product_mean": Submodule(("OuterProductMean",), _MEAN_SKIPS),
}
_TEMPLATE_SKIPS: Submodules = {
    "pairformer": Submodule(
        ("PairformerNoSeqModule",), {"layers": list_of(Submodule(("PairformerNoSeqLayer",)))}
    ),
    "relu": RELU,
    "u_proj": LINEAR,
}

_BIAS_SKIPS = {"proj_z": sequence(NORM, LINEAR, Submodule(("Rearrange",)))}
_SINGLE_SKIPS = {
    "pre_norm_s": NORM,
    "attention": Submodule(
        ("AttentionPairBias",), _BIAS_SKIPS | {f"proj_{name}": LINEAR for name in "qkvgo"}
    ),
    "transition_s": Submodule(("Transition",), TRANSITION_SKIPS),
}
_update_single = single.update(_single_layers, _SINGLE_SKIPS, _own_single)

_PAIR_BIAS = Replacement(
    "pair bias",
    Role.LAYER,
    "AttentionPairBias.proj_z",
    _pair_bias,
    skips=_BIAS_SKIPS,
)

REPLACEMENTS = (
    Replacement(
        "attention",
        Role.ATTENTION,
        f"{_CORE}.Attention.forward",
        _triangle_core,
        (),
        attention.GATE,
    ),
    *(
        Replacement(
            "attention", Role.ATTENTION, f"{_LAYERS}.{module}.AttentionPairBias.forward", run
        )
        for module, run in (("attentionv2", _attention_v2), ("attention", _attention_v1))
    ),
    mapping.layer(
        f"{_TRIANGLE}.TriangleAttention",
        "triangle_attention",
        layouts.triangle_attention,
        reads=(_CORE,),
        skips=_ATTENTION_SKIPS,
    ),
    *(
        mapping.layer(f"{_TRIMUL}.TriangleMultiplication{way}", "trimul", own, skips=_TRIMUL_SKIPS)
        for way, own in (("Outgoing", _outgoing), ("Incoming", _incoming))
    ),
    mapping.layer(f"{_TRANSITION}.Transition", "transition", _transition, skips=TRANSITION_SKIPS),
    *(
        Replacement(
            "pair block",
            Role.BLOCK,
            f"{_LAYERS}.pairformer.{name}.forward",
            run,
            _IN_A_BLOCK,
            _BLOCK_SKIPS,
        )
        for name, run in (("PairformerLayer", _block), ("PairformerNoSeqLayer", _pair_block))
    ),
    Replacement(
        "pair bias",
        Role.EMBEDDER,
        f"{_MODULES}.diffusion_conditioning.DiffusionConditioning.forward",
        _diffusion_conditioning,
        skips={"token_trans_proj_z": list_of(sequence(NORM, LINEAR))},
    ),
    Replacement(
        "outer product mean",
        Role.LAYER,
        f"{_LAYERS}.outer_product_mean.OuterProductMean.forward",
        _outer_product_mean,
        skips=_MEAN_SKIPS,
    ),
    Replacement(
        "pair-weighted averaging",
        Role.LAYER,
        f"{_LAYERS}.pair_averaging.PairWeightedAveraging.forward",
        _pair_weighted_average,
        skips=_AVERAGE_SKIPS,
    ),
    Replacement(
        "MSA block",
        Role.BLOCK,
        f"{_MODULES}.trunkv2.MSALayer.forward",
        _msa_block,
        (
            f"{_LAYERS}.outer_product_mean",
            f"{_LAYERS}.pair_averaging",
            _TRANSITION,
            f"{_LAYERS}.dropout",
        ),
        _MSA_BLOCK_SKIPS,
    ),
    *(
        Replacement(
            "templates",
            Role.EMBEDDER,
            f"{_MODULES}.trunkv2.{name}.forward",
            _templates,
            (f"{_LAYERS}.dropout",),
        )
        for name in ("TemplateModule", "TemplateV2Module")
    ),
    network.replacement("boltz.model.models.boltz2.Boltz2.forward"),
    network.replacement("boltz.model.models.boltz1.Boltz1.forward"),
)
