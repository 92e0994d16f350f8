"""The trunk of Boltz-2 and Boltz-1 on attnjit."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from attnjit.torch._patching import attention, network, pair
from attnjit.torch._patching.pair import Fused
from attnjit.torch._patching.replacement import Call, Keep, Options, Replacement, Role
from attnjit.torch._patching.structure import LINEAR, NORM, SILU, Submodule


def with_usable_kernels(options: Options, can_run: Callable[[str], bool]) -> Options:
    if can_run("cuequivariance"):
        return options
    flags = "use_kernels", "use_cuequiv_mul", "use_cuequiv_attn"
    return options | {flag: False for flag in flags if flag in options}


def _triangle_core(call: Call) -> Any:
    return attention.openfold_attention(call, (call.options["mask_bias"], call.options["tri_bias"]))


def _biased(call: Call, s: Tensor, keys: Tensor, bias: Tensor, mask: Tensor) -> Any:
    """The samples of one input follow each other in the first dimension, and share its bias."""
    m, samples = call.module, call.options.get("multiplicity", 1)

    def by_input(x: Tensor) -> Tensor:
        return x.unflatten(0, (-1, samples))

    q, k, v, gate = map(by_input, (m.proj_q(s), m.proj_k(keys), m.proj_v(keys), m.proj_g(s)))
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


def _attention_v2(call: Call) -> Any:
    m, options = call.module, call.options
    if (keep := attention.objection(options["s"], m.head_dim)) is not None:
        return keep
    return _biased(call, options["s"], options["k_in"], m.proj_z(options["z"]), options["mask"])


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
        cache["z"] = m.proj_z(options["z"])
    return _biased(call, s, keys, cache["z"], mask)


def _fused_attention(m: Any) -> Fused | Keep:
    return pair.triangle_attention(m, m.linear, ending=not m.starting)


def _fused_trimul(m: Any, incoming: bool) -> Fused | Keep:
    return pair.trimul(m, (m.norm_in, m.norm_out), (m.p_in, m.g_in, m.g_out, m.p_out), incoming)


def _fused_transition(m: Any) -> Fused | Keep:
    return pair.transition(m, m.norm, (m.fc1, m.fc2, m.fc3))


def _triangle_attention(call: Call) -> Any:
    layer = _fused_attention(call.module)
    return pair.update(call, layer, call.options["x"], call.options.get("mask"))


def _trimul(call: Call, incoming: bool) -> Any:
    layer = _fused_trimul(call.module, incoming)
    return pair.update(call, layer, call.options["x"], call.options["mask"])


def _transition(call: Call) -> Any:
    return pair.update(call, _fused_transition(call.module), call.options["x"], None)


def _pair_block(call: Call) -> Any:
    m, given = call.module, call.options["z"]
    layers = (
        _fused_trimul(m.tri_mul_out, incoming=False),
        _fused_trimul(m.tri_mul_in, incoming=True),
        _fused_attention(m.tri_att_start),
        _fused_attention(m.tri_att_end),
        _fused_transition(m.transition_z),
    )
    # The stock block multiplies by float32 dropout masks, in inference too, which widens z.
    wide = given.to(torch.promote_types(given.dtype, torch.float32))
    z = pair.block(call, layers, wide, in_place=wide is not given)
    if not isinstance(z, Keep):
        for _ in range(4):  # and it draws those masks, so a seed's noise comes after them
            torch.rand(z.shape[:2], dtype=torch.float32, device=z.device)
    return z


def _block(call: Call) -> Any:
    m, z = call.module, _pair_block(call)
    if isinstance(z, Keep):
        return z
    with torch.autocast("cuda", enabled=False):
        s = call.options["s"].float()
        normed = m.pre_norm_s(s)
        s = s + m.attention(s=normed, z=z, mask=call.options["mask"].float(), k_in=normed)
        return m.s_post_norm(s + m.transition_s(s)), z


_LAYERS = "boltz.model.layers"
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
    Replacement(
        "triangle attention",
        Role.PAIR,
        f"{_TRIANGLE}.TriangleAttention.forward",
        _triangle_attention,
        (_CORE,),
        _ATTENTION_SKIPS,
    ),
    *(
        Replacement(
            "trimul",
            Role.PAIR,
            f"{_TRIMUL}.TriangleMultiplication{direction}.forward",
            functools.partial(_trimul, incoming=direction == "Incoming"),
            skips=_TRIMUL_SKIPS,
        )
        for direction in ("Outgoing", "Incoming")
    ),
    Replacement(
        "transition",
        Role.PAIR,
        f"{_TRANSITION}.Transition.forward",
        _transition,
        skips=TRANSITION_SKIPS,
    ),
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
    network.replacement("boltz.model.models.boltz2.Boltz2.forward"),
    network.replacement("boltz.model.models.boltz1.Boltz1.forward"),
)
