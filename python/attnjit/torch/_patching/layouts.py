"""The arguments of the pair layers, for the forms in which several models hold their weights.

PyTorch 2.4 compiles those of the main models, and cannot trace a `|` of dicts.
"""

from typing import Any

from attnjit.torch._patching import attention
from attnjit.torch._patching.replacement import Call, Options, Replacement, Role


def attend(call: Call) -> Any:
    return attention.openfold_attention(call, call.options.get("biases") or ())


def gated_attention(cls: str) -> Replacement:
    """For a class like OpenFold's `Attention`, which also serves a triangle layer that is kept."""
    return Replacement("attention", Role.ATTENTION, f"{cls}.forward", attend)


def triangle_attention(m: Any, call: Options, bias: str = "linear") -> Options:
    """OpenFold's."""
    mha = m.mha
    return {
        "x": call.get("x"),
        "mask": call.get("mask"),
        "norm": m.layer_norm,
        "bias": getattr(m, bias),
        "q": mha.linear_q,
        "k": mha.linear_k,
        "v": mha.linear_v,
        "gate": mha.linear_g,
        "out": mha.linear_o,
        "ending": not m.starting,
        "inf": m.inf,
    }


def halves(first: str, second: str, linear: Any) -> Options:
    """Two projections that one linear layer holds, one after the other."""
    if linear.__dict__.get("precision") is not None:
        return {first: linear}  # which the mapping refuses
    weights = linear.weight.chunk(2)
    named = {f"{first}_weight": weights[0], f"{second}_weight": weights[1]}
    if linear.bias is not None:
        named[f"{first}_offset"], named[f"{second}_offset"] = linear.bias.chunk(2)
    return named


def trimul(m: Any, call: Options) -> Options:
    """OpenFold's, in either of its forms. With `inplace_safe` it writes over its input."""
    if hasattr(m, "linear_ab_p"):
        factors = {**halves("a", "b", m.linear_ab_p), **halves("a_gate", "b_gate", m.linear_ab_g)}
    else:
        factors = dict(a=m.linear_a_p, a_gate=m.linear_a_g, b=m.linear_b_p, b_gate=m.linear_b_g)
    in_place = call.get("inplace_safe", False)
    return {
        **factors,
        "x": call.get("z"),
        "mask": call.get("mask"),
        "norm": m.layer_norm_in,
        "out_norm": m.layer_norm_out,
        "gate": m.linear_g,
        "out": m.linear_z,
        "incoming": not m._outgoing,
        "inplace": in_place,
        "residual": in_place and call.get("_add_with_inplace", False),
    }


def stacked_trimul(m: Any, call: Options, incoming: bool) -> Options:
    """Boltz's, which holds both factors in one matrix, and their gates in another."""
    return {
        **halves("a", "b", m.p_in),
        **halves("a_gate", "b_gate", m.g_in),
        "x": call.get("x"),
        "mask": call.get("mask"),
        "norm": m.norm_in,
        "out_norm": m.norm_out,
        "gate": m.g_out,
        "out": m.p_out,
        "incoming": incoming,
    }


def bundled_trimul(m: Any, call: Options) -> Options:
    """ESMFold2's, which holds the factors and their gates in one matrix."""
    a, b, a_gate, b_gate = m.proj_bundle.weight.chunk(4)
    return {
        "mask": call.get("visibility"),
        "norm": m.norm_start,
        "a_weight": a,
        "a_gate_weight": a_gate,
        "b_weight": b,
        "b_gate_weight": b_gate,
        "out_norm": m.norm_mix,
        "gate": m.proj_gate,
        "out": m.proj_emit,
        "incoming": m.flow == "incoming",
    }
