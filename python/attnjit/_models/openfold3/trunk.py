"""OpenFold3's trunk on attnjit."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from attnjit._models.openfold3 import confidence, templates
from attnjit.torch._patching import attention, layouts, mapping, network, pair, projections, single
from attnjit.torch._patching.mapping import Step
from attnjit.torch._patching.pair import Fused
from attnjit.torch._patching.replacement import Call, Keep, Options, Replacement, Role
from attnjit.torch._patching.structure import LINEAR, NORM, SIGMOID, SILU, Submodule

_KERNEL_FLAGS = {
    "use_cueq_triangle_kernels": "cuequivariance",
    "use_triton_triangle_kernels": "triton",
    "use_deepspeed_evo_attention": "deepspeed",
}


def with_usable_kernels(options: Options, can_run: Callable[[str], bool]) -> Options:
    off = {f: False for f, name in _KERNEL_FLAGS.items() if options.get(f) and not can_run(name)}
    if "use_cueq_triangle_kernels" in off and "_add_with_inplace" in options:
        off["inplace_safe"] = False  # that kernel returns the bare update regardless
    return options | off


def _attention(call: Call) -> Any:
    biases, options = call.options.get("biases") or (), call.options
    return attention.openfold_attention(call, biases, options.get("use_high_precision", False))


def _atom_attention(call: Call) -> Any:
    """Normalises and projects each atom once, and not once for each window that has it as a key."""
    from openfold3.core.utils import atom_attention_block_utils  # another version may lack it

    m, mha, options = call.module, call.module.mha, call.options
    a, s, atom_mask = options["a"], options["s"], options.get("mask")
    if torch.is_grad_enabled() or attention.objection(a, mha.c_hidden) is not None:
        return Keep(None)  # it then calls `Attention`, which is patched too
    if atom_mask is None:
        return Keep(None)
    # The model's own choice of windows, made on the atoms' numbers. 0 stands for no atom.
    atoms = a.shape[-2]
    numbers = torch.arange(1, a.shape[:-1].numel() + 1, device=a.device).view(*a.shape[:-1], 1)
    _, keys, mask = atom_attention_block_utils.convert_single_rep_to_blocks(
        numbers, m.n_query, m.n_key, atom_mask
    )

    def windows(x: Tensor) -> Tensor:
        rows = functional.pad(x.flatten(0, -2), (0, 0, 1, 0))
        return rows.index_select(0, keys.flatten()).unflatten(0, keys.shape[:-1])

    queries = functional.pad(m.layer_norm_a_q(a, s), (0, 0, 0, -atoms % m.n_query))
    q, k, v, gate = attention.project(
        mha, queries.unflatten(-2, (-1, m.n_query)), m.layer_norm_a_k(a, s)
    )
    out = attention.attend(
        (q, windows(k), windows(v), gate),
        mha.no_heads,
        m.linear_z(options["z"]).movedim(-1, -3),
        ((mask - 1) * m.inf).unsqueeze(-3),
        call.precision,
        options.get("use_high_precision_attention", False),
    )
    return m.linear_ada_out(s).sigmoid() * mha.linear_o(out).flatten(-3, -2)[..., :atoms, :]


def _triangle_attention(m: Any, call: Options) -> Options:
    named = layouts.triangle_attention(m, call, bias="linear_z")
    return {**named, "transpose_bias": call.get("transpose_bias", False)}


def _trimul(m: Any, call: Options) -> Options:
    # On cuEquivariance's kernel, the layer returns the bare update whatever else it is told.
    is_bare = call.get("use_cueq_triangle_kernels")
    return layouts.trimul(m, {**call, "inplace_safe": False} if is_bare else call)


def _transition(m: Any, call: Options) -> Options:
    linears = dict(a=m.swiglu.linear_a, b=m.swiglu.linear_b, out=m.linear_out)
    return {**linears, "x": call.get("x"), "mask": call.get("mask"), "norm": m.layer_norm}


@functools.cache
def _can_transpose_bias(forward: Callable[..., Any]) -> bool:
    """Before 0.5 the ending node cannot, and the preview weights were trained so."""
    return "transpose_bias" in inspect.signature(forward).parameters


def _pair_layers(call: Call, trimuls_first: bool) -> list[Fused | Keep]:
    transposes_bias = call.is_known or _can_transpose_bias(type(call.module.tri_att_end).forward)
    ending = {"transpose_bias": transposes_bias}
    trimuls = [Step("tri_mul_out", "trimul", _trimul), Step("tri_mul_in", "trimul", _trimul)]
    attentions = [
        Step("tri_att_start", "triangle_attention", _triangle_attention),
        Step("tri_att_end", "triangle_attention", _triangle_attention, ending, is_turned=True),
    ]
    triangles = trimuls + attentions if trimuls_first else attentions + trimuls
    return mapping.layers_of(call, [*triangles, Step("pair_transition", "transition", _transition)])


def _block(
    call: Call, names: tuple[str, str] = ("z", "pair_mask"), trimuls_first: bool = True
) -> Any:
    options, layers = call.options, functools.partial(_pair_layers, call, trimuls_first)
    mask = options[names[1]]
    in_place, masked = options.get("inplace_safe", False), options.get("_mask_trans", True)
    z = pair.block(call, layers, options[names[0]], in_place, masked, names, trimuls_first)
    if isinstance(z, Keep) or in_place or not masked:
        return z
    return z.to(torch.promote_types(z.dtype, mask.dtype))  # as the stock product with the mask does


def _template_block(call: Call) -> Any:
    return _block(call, ("t", "mask"), call.module.tri_mul_first)


def _single_layers(m: Any) -> single.Layers:
    attention, transition = m.attn_pair_bias, m.single_transition
    mha, swiglu = attention.mha, transition.swiglu
    norms = attention.layer_norm_a, attention.layer_norm_z, transition.layer_norm
    of_attention = mha.linear_q, mha.linear_k, mha.linear_v, mha.linear_g, mha.linear_o
    linears = (
        *of_attention,
        attention.linear_z,
        swiglu.linear_a,
        swiglu.linear_b,
        transition.linear_out,
    )
    return single.Layers((attention, transition), norms, linears, mha.no_heads, attention.inf)


def _own_single(
    m: Any,
    s: Tensor,
    z: Tensor,
    mask: Tensor,
    masks_transition: bool,
    chunk_size: int | None,
    in_place: bool,
) -> Tensor:
    add = Tensor.add_ if in_place else Tensor.add
    s = add(s, m.attn_pair_bias(a=s, z=z, mask=mask, use_high_precision_attention=True))
    return add(
        s, m.single_transition(s, mask=mask if masks_transition else None, chunk_size=chunk_size)
    )


def _pairformer_block(call: Call) -> Any:
    options = dict(call.options)
    s, mask = options.pop("s"), options.pop("single_mask")
    z = call.module.pair_stack(**options)
    s = _update_single(
        call,
        s=s,
        z=z,
        mask=mask,
        masks_transition=options.get("_mask_trans", True),
        chunk_size=options.get("chunk_size"),
        in_place=options.get("inplace_safe", False),
    )
    return s, z


def _single_attention_biases(call: Call) -> Any:
    m, a, mask = call.module, call.options["a"], call.options["mask"]
    bias = projections.pair_bias(call, m.layer_norm_z, m.linear_z, call.options["z"])
    if isinstance(bias, Keep):
        return bias
    mask = a.new_ones(a.shape[:-1]) if mask is None else mask.expand(*a.shape[:-2], -1)
    return [(m.inf * (mask - 1))[..., None, None, :], bias]


def _outer_product_mean(call: Call) -> Any:
    m, options = call.module, call.options
    linears = m.linear_1, m.linear_2, m.linear_out
    return projections.outer_product_mean(
        call, m.layer_norm, linears, options["m"], options.get("mask"), m.eps
    )


def _pair_weighted_average(call: Call) -> Any:
    m, options = call.module, call.options
    norms, linears = (
        (m.layer_norm_m, m.layer_norm_z),
        (m.linear_z, m.linear_v, m.linear_g, m.linear_o),
    )
    return projections.pair_weighted_average(
        call, norms, linears, options["m"], options["z"], options.get("mask"), m.inf
    )


_MODEL = "openfold3.core.model"
_ATTENTION = f"{_MODEL}.primitives.attention"
_TRIANGLE = f"{_MODEL}.layers.triangular_attention"
_TRIMUL = f"{_MODEL}.layers.triangular_multiplicative_update"
_TRANSITION = f"{_MODEL}.layers.transition"
_PRIMITIVES = tuple(
    f"{_MODEL}.primitives.{name}" for name in ("linear", "normalization", "activations")
)

ADAPTIVE_NORM = Submodule(
    ("AdaLN",),
    {
        **dict.fromkeys(("layer_norm_a", "layer_norm_s"), NORM),
        **dict.fromkeys(("linear_g", "linear_s"), LINEAR),
        "sigmoid": SIGMOID,
    },
)
_ATOM_SKIPS = {
    **dict.fromkeys(("layer_norm_a_q", "layer_norm_a_k"), ADAPTIVE_NORM),
    "mha": attention.WHOLE,
    "sigmoid": SIGMOID,
}
_ATTENTION_SKIPS = {"layer_norm": NORM, "linear_z": LINEAR, "mha": attention.WHOLE}
_TRIMUL_SKIPS = {
    **dict.fromkeys(("layer_norm_in", "layer_norm_out"), NORM),
    **{f"linear_{n}": LINEAR for n in ("a_p", "a_g", "b_p", "b_g", "ab_p", "ab_g", "g", "z")},
    "sigmoid": SIGMOID,
}
SWIGLU = Submodule(("SwiGLU",), {"linear_a": LINEAR, "linear_b": LINEAR, "swish": SILU})
TRANSITION_SKIPS = {
    "layer_norm": NORM,
    "swiglu": SWIGLU,
    "linear_out": LINEAR,
}
_TRIMULS = tuple(
    f"{weights}TriangleMultiplication{direction}"
    for weights in ("", "Fused")
    for direction in ("Outgoing", "Incoming")
)
_BLOCK_SKIPS = {
    **dict.fromkeys(("tri_mul_out", "tri_mul_in"), Submodule(_TRIMULS, _TRIMUL_SKIPS)),
    **dict.fromkeys(
        ("tri_att_start", "tri_att_end"), Submodule(("TriangleAttention",), _ATTENTION_SKIPS)
    ),
    "pair_transition": Submodule(("SwiGLUTransition",), TRANSITION_SKIPS),
    "ps_dropout_row_layer": Submodule(("DropoutRowwise",), drops=True),
}
_SINGLE_SKIPS = {
    "attn_pair_bias": Submodule(
        ("AttentionPairBias",),
        {"layer_norm_a": NORM, "layer_norm_z": NORM, "linear_z": LINEAR, "mha": attention.WHOLE},
    ),
    "single_transition": Submodule(("SwiGLUTransition",), TRANSITION_SKIPS),
}
_update_single = single.update(_single_layers, _SINGLE_SKIPS, _own_single)

REPLACEMENTS = (
    Replacement(
        single.PART,
        Role.AROUND,
        f"{_MODEL}.latent.pairformer.PairFormerBlock.forward",
        _pairformer_block,
    ),
    Replacement(
        "attention",
        Role.ATTENTION,
        f"{_ATTENTION}.Attention.forward",
        _attention,
        (),
        attention.GATE,
    ),
    Replacement(
        "atom attention",
        Role.ATTENTION,
        f"{_MODEL}.layers.attention_pair_bias.CrossAttentionPairBias.forward",
        _atom_attention,
        (_ATTENTION, "openfold3.core.utils.atom_attention_block_utils", *_PRIMITIVES),
        _ATOM_SKIPS,
    ),
    mapping.layer(
        f"{_TRIANGLE}.TriangleAttention",
        "triangle_attention",
        _triangle_attention,
        reads=(_ATTENTION, *_PRIMITIVES),
        skips=_ATTENTION_SKIPS,
    ),
    *(
        mapping.layer(
            f"{_TRIMUL}.{name}", "trimul", _trimul, reads=_PRIMITIVES, skips=_TRIMUL_SKIPS
        )
        for name in ("TriangleMultiplicativeUpdate", "FusedTriangleMultiplicativeUpdate")
    ),
    mapping.layer(
        f"{_TRANSITION}.SwiGLUTransition",
        "transition",
        _transition,
        reads=_PRIMITIVES,
        skips=TRANSITION_SKIPS,
    ),
    *(
        Replacement(
            "pair block",
            Role.BLOCK,
            f"{_MODEL}.latent.{name}.forward",
            run,
            (
                f"{_MODEL}.latent.base_blocks",
                _ATTENTION,
                _TRIANGLE,
                _TRIMUL,
                _TRANSITION,
                *_PRIMITIVES,
            ),
            _BLOCK_SKIPS,
        )
        for name, run in (
            ("base_blocks.PairBlock", _block),
            ("template_module.TemplatePairBlock", _template_block),
        )
    ),
    Replacement(
        "pair bias",
        Role.LAYER,
        f"{_MODEL}.layers.attention_pair_bias.AttentionPairBias._prep_bias",
        _single_attention_biases,
        _PRIMITIVES,
        {"layer_norm_z": NORM, "linear_z": LINEAR},
    ),
    Replacement(
        "outer product mean",
        Role.LAYER,
        f"{_MODEL}.layers.outer_product_mean.OuterProductMean.forward",
        _outer_product_mean,
        _PRIMITIVES,
        {"layer_norm": NORM, **dict.fromkeys(("linear_1", "linear_2", "linear_out"), LINEAR)},
    ),
    Replacement(
        "pair-weighted averaging",
        Role.LAYER,
        f"{_MODEL}.layers.msa.MSAPairWeightedAveraging.forward",
        _pair_weighted_average,
        _PRIMITIVES,
        {
            **dict.fromkeys(("layer_norm_m", "layer_norm_z"), NORM),
            **{f"linear_{name}": LINEAR for name in "zvgo"},
            "sigmoid": SIGMOID,
        },
    ),
    Replacement(
        "templates",
        Role.EMBEDDER,
        f"{_MODEL}.latent.template_module.TemplateEmbedderAllAtom.forward",
        templates.embed,
        (f"{_MODEL}.feature_embedders.template_embedders", *_PRIMITIVES),
    ),
    Replacement(
        "confidence",
        Role.EMBEDDER,
        f"{_MODEL}.heads.head_modules.AuxiliaryHeadsAllAtom.forward",
        confidence.heads,
        (f"{_MODEL}.heads.prediction_heads", *_PRIMITIVES),
        confidence.SKIPS,
    ),
    Replacement(
        "confidence",
        Role.EMBEDDER,
        f"{_MODEL}.heads.prediction_heads.PairformerEmbedding.embed_zij",
        confidence.embed_pairs,
    ),
    network.replacement("openfold3.projects.of3_all_atom.model.OpenFold3.forward"),
)
