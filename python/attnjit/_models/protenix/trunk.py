"""Protenix's trunk on attnjit."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from attnjit.torch._patching import (
    attention,
    layouts,
    mapping,
    network,
    pair,
    projections,
    single,
    structure,
    templates,
)
from attnjit.torch._patching.mapping import Step
from attnjit.torch._patching.replacement import Call, Keep, Options, Replacement, Role
from attnjit.torch._patching.structure import LINEAR, NORM, SIGMOID, Submodule
from attnjit.torch._precision import asked_dtype, having_set_allow_tf32


def with_usable_kernels(options: Options, can_run: Callable[[str], bool]) -> Options:
    names = "triangle_attention", "triangle_multiplicative"  # each holds a package's name
    return options | {n: "torch" for n in names if n in options and not can_run(options[n])}


def _triangle_core(call: Call) -> Any:
    return attention.openfold_attention(call, call.options.get("biases") or ())


def _with_heads(bias: Tensor | None, ndim: int, position: int) -> Tensor | None:
    """A bias that is the same for all heads comes without their dimension."""
    return bias if bias is None or bias.ndim == ndim else bias.unsqueeze(position)


def _local_attention(call: Call, queries: int, keys: int, in_float32: bool) -> Any:
    """Each run of `queries` atoms attends to the `keys` atoms around its middle."""
    m, q_x, kv_x = call.module, call.options["q_x"], call.options["kv_x"]
    atoms = q_x.shape[-2]
    spare, margin = -atoms % queries, (keys - queries) // 2

    def windows(x: Tensor) -> Tensor:
        return x.unfold(-2, keys, queries).mT

    q, k, v, gate = attention.project(
        m,
        functional.pad(q_x, (0, 0, 0, spare)).unflatten(-2, (-1, queries)),
        functional.pad(kv_x, (0, 0, margin, margin + spare)),
    )
    index = torch.arange(-margin, atoms + spare + margin, device=q_x.device)
    exists = ((index >= 0) & (index < atoms)).unfold(0, keys, queries)[:, None, None, :]
    bias = _with_heads(call.options.get("trunked_attn_bias"), q_x.ndim + 2, -4)
    if bias is not None:
        bias = bias.transpose(-3, -4)
    projections = q, windows(k), windows(v), gate
    out = attention.attend(projections, m.num_heads, bias, exists, call.precision, in_float32)
    return m.linear_o(out.flatten(-3, -2)[..., :atoms, :])


def _attention(call: Call) -> Any:
    m, options = call.module, call.options
    q_x, queries, keys = options["q_x"], options.get("n_queries"), options.get("n_keys")
    if (keep := attention.objection(q_x, m.c_hidden)) is not None:
        return keep
    bias = _with_heads(options.get("attn_bias"), q_x.ndim + 1, -3)
    in_float32 = not m.use_efficient_implementation  # the efficient one follows autocast
    if queries and keys:
        if m.local_attention_method != "local_cross_attention" or bias is not None:
            return Keep("its local attention has a bias over all pairs of atoms")
        # The projections get padded inputs. In unknown source, all of them have been looked at.
        if call.is_known and (reason := structure.skips_objection(m, attention.WHOLE.skips)):
            return Keep(reason)
        return _local_attention(call, queries, keys, in_float32)
    projections = attention.project(m, q_x, options["kv_x"])
    out = attention.attend(projections, m.num_heads, bias, None, call.precision, in_float32)
    return m.linear_o(out)


def _trimul(m: Any, call: Options) -> Options:
    """It writes over its input only to add to it."""
    named = layouts.trimul(m, call)
    return {**named, "inplace": named["residual"]}


def _transition(m: Any, _: Options) -> Options:
    return dict(norm=m.layernorm1, a=m.linear_no_bias_a, b=m.linear_no_bias_b, out=m.linear_no_bias)


_STEPS = (
    Step("tri_mul_out", "trimul", layouts.trimul),
    Step("tri_mul_in", "trimul", layouts.trimul),
    Step("tri_att_start", "triangle_attention", layouts.triangle_attention),
    Step("tri_att_end", "triangle_attention", layouts.triangle_attention, is_turned=True),
    Step("pair_transition", "transition", _transition),
)


def _single_layers(m: Any) -> single.Layers | None:
    attention, transition = m.attention_pair_bias, m.single_transition
    if attention.has_s or attention.cross_attention_mode:
        return None
    mha = attention.attention
    norms = attention.layernorm_a, attention.layernorm_z, transition.layernorm1
    of_attention = mha.linear_q, mha.linear_k, mha.linear_v, mha.linear_g, mha.linear_o
    of_transition = (
        transition.linear_no_bias_a,
        transition.linear_no_bias_b,
        transition.linear_no_bias,
    )
    linears = *of_attention, attention.linear_nobias_z, *of_transition
    return single.Layers((attention, transition), norms, linears, mha.num_heads)


def _own_single(m: Any, s: Tensor, z: Tensor, mask: None) -> Any:
    s = s + m.attention_pair_bias(a=s, s=None, z=z)
    return s + m.single_transition(s)


def block(call: Call) -> Any:
    m, options = call.module, call.options
    s, in_place = options["s"], options.get("inplace_safe", False)
    z = pair.block(call, lambda: mapping.layers_of(call, _STEPS), options["z"], in_place)
    if isinstance(z, Keep):
        return z
    return (_update_single(call, s=s, z=z, mask=None) if m.c_s > 0 else s), z


def _biased_attention(call: Call) -> Any:
    m, options = call.module, call.options
    if options.get("enable_efficient_fusion"):  # z is then normalised already, and planar
        return Keep(None)
    bias = projections.pair_bias(call, m.layernorm_z, m.linear_nobias_z, options["z"])
    if isinstance(bias, Keep):
        return bias
    in_place = options.get("inplace_safe", False)
    return m.attention(q_x=options["q"], kv_x=options["kv"], attn_bias=bias, inplace_safe=in_place)


def _outer_product_mean(call: Call) -> Any:
    m, msa = call.module, call.options["m"]
    if asked_dtype(msa) == torch.float16:
        return Keep("it leaves float16 for float32")
    linears = m.linear_1, m.linear_2, m.linear_out
    return projections.outer_product_mean(
        call, m.layer_norm, linears, msa, call.options.get("mask"), m.eps
    )


def _pair_weighted_average(call: Call) -> Any:
    m = call.module
    if m.softmax_w.dim != -2:
        return Keep("its softmax is over another dimension")
    linears = m.linear_no_bias_z, m.linear_no_bias_mv, m.linear_no_bias_mg, m.linear_no_bias_out
    return projections.pair_weighted_average(
        call, (m.layernorm_m, m.layernorm_z), linears, call.options["m"], call.options["z"]
    )


def _templates(call: Call) -> Any:
    """Runs equal templates once."""
    m, options = call.module, call.options
    features, z, mask = options["input_feature_dict"], options["z"], options.get("pair_mask")
    if "template_aatype" not in features or m.n_blocks < 1:
        return Keep(None)
    if (keep := templates.objection(call, _NOTHING)) is not None:
        return keep
    counts = templates.distinct(
        [features[f"template_{name}"] for name in _TEMPLATE_FEATURES], dimension=0
    )
    chains = features["asym_id"]
    shared = options | {
        "z": m.layernorm_z(z),
        "pair_mask": z.new_ones(z.shape[:-1]) if mask is None else mask,
        "multichain_mask": (chains[:, None] == chains).to(z.dtype),
    }
    total = sum(
        m.single_template_forward(number, **shared) * count for number, count in counts.items()
    )
    return m.linear_no_bias_u(m.relu(total / (1e-7 + sum(counts.values()))))


def _network(call: Call) -> Any:
    with having_set_allow_tf32(getattr(call.module.configs, "enable_tf32", False)):
        return network.timed(call)


_MODEL = "protenix.model"
_CORE = f"{_MODEL}.triangular.layers"
_TRIANGLE = f"{_MODEL}.triangular.triangular"
_PRIMITIVES = f"{_MODEL}.modules.primitives"
_PAIRFORMER = f"{_MODEL}.modules.pairformer"

_TEMPLATE_FEATURES = "aatype", "pseudo_beta_mask", "backbone_frame_mask", "unit_vector", "distogram"
_NOTHING: structure.Submodules = {}

_ATTENTION_SKIPS = {"layer_norm": NORM, "linear": LINEAR, "mha": attention.WHOLE}
_TRIMUL_SKIPS = {
    **dict.fromkeys(("layer_norm_in", "layer_norm_out"), NORM),
    **{f"linear_{name}": LINEAR for name in ("a_p", "a_g", "b_p", "b_g", "g", "z")},
    "sigmoid": SIGMOID,
}
TRANSITION_SKIPS = {
    "layernorm1": NORM,
    **dict.fromkeys(("linear_no_bias_a", "linear_no_bias_b", "linear_no_bias"), LINEAR),
}
_TRIMULS = "TriangleMultiplicationOutgoing", "TriangleMultiplicationIncoming"
_BLOCK_SKIPS = {
    **dict.fromkeys(("tri_mul_out", "tri_mul_in"), Submodule(_TRIMULS, _TRIMUL_SKIPS)),
    **dict.fromkeys(
        ("tri_att_start", "tri_att_end"), Submodule(("TriangleAttention",), _ATTENTION_SKIPS)
    ),
    "pair_transition": Submodule(("Transition",), TRANSITION_SKIPS),
}
_SINGLE_SKIPS = {
    "attention_pair_bias": Submodule(
        ("AttentionPairBias",),
        {
            "layernorm_a": NORM,
            "layernorm_z": NORM,
            "linear_nobias_z": LINEAR,
            "attention": attention.WHOLE,
        },
    ),
    "single_transition": Submodule(("Transition",), TRANSITION_SKIPS),
}
_update_single = single.update(_single_layers, _SINGLE_SKIPS, _own_single)

REPLACEMENTS = (
    *(
        Replacement(
            "attention", Role.ATTENTION, f"{module}.Attention.forward", run, (), attention.GATE
        )
        for module, run in ((_CORE, _triangle_core), (_PRIMITIVES, _attention))
    ),
    *(
        mapping.layer(cls, operation, to_arguments, reads=(_CORE,), skips=skips)
        for cls, operation, to_arguments, skips in (
            (
                f"{_TRIANGLE}.TriangleAttention",
                "triangle_attention",
                layouts.triangle_attention,
                _ATTENTION_SKIPS,
            ),
            (f"{_TRIANGLE}.TriangleMultiplicativeUpdate", "trimul", _trimul, _TRIMUL_SKIPS),
            (f"{_PRIMITIVES}.Transition", "transition", _transition, TRANSITION_SKIPS),
        )
    ),
    Replacement(
        "pair block",
        Role.BLOCK,
        f"{_PAIRFORMER}.PairformerBlock.forward",
        block,
        (_CORE, _TRIANGLE, _PRIMITIVES),
        _BLOCK_SKIPS,
    ),
    Replacement(
        "pair bias",
        Role.LAYER,
        f"{_MODEL}.modules.transformer.AttentionPairBias.standard_multihead_attention",
        _biased_attention,
        (_CORE, _PRIMITIVES),
        {"layernorm_z": NORM, "linear_nobias_z": LINEAR},
    ),
    Replacement(
        "outer product mean",
        Role.LAYER,
        f"{_CORE}.OuterProductMean.forward",
        _outer_product_mean,
        skips={"layer_norm": NORM, **dict.fromkeys(("linear_1", "linear_2", "linear_out"), LINEAR)},
    ),
    Replacement(
        "pair-weighted averaging",
        Role.LAYER,
        f"{_PAIRFORMER}.MSAPairWeightedAveraging.forward",
        _pair_weighted_average,
        (_CORE, _PRIMITIVES),
        {
            **dict.fromkeys(("layernorm_m", "layernorm_z"), NORM),
            **{f"linear_no_bias_{name}": LINEAR for name in ("z", "mv", "mg", "out")},
            "softmax_w": Submodule(("Softmax",)),
        },
    ),
    Replacement("templates", Role.EMBEDDER, f"{_PAIRFORMER}.TemplateEmbedder.forward", _templates),
    network.replacement(f"{_MODEL}.protenix.Protenix.forward", _network),
)
