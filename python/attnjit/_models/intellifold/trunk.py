"""IntelliFold's pair layers on attnjit. They have OpenFold's names, but not its layout."""

from typing import Any

from attnjit.torch._patching import layouts, network
from attnjit.torch._patching.mapping import layer, switching_off
from attnjit.torch._patching.replacement import Options

with_usable_kernels = switching_off(deepspeed={"use_deepspeed_evo_attention": False})


def _triangle_attention(m: Any, call: Options) -> Options:
    return layouts.triangle_attention(m, call) | {"transpose_bias": not m.starting}


def _trimul(m: Any, call: Options) -> Options:
    """The rows of a and b alternate, and the two change places for incoming edges."""
    a, b = (0, 1) if m._outgoing else (1, 0)
    values, gates = m.linear_ab_p.weight, m.linear_ab_g.weight
    return layouts.trimul(m, {"mask": call.get("mask")}) | {
        "a_weight": values[a::2],
        "a_gate_weight": gates[a::2],
        "b_weight": values[b::2],
        "b_gate_weight": gates[b::2],
    }


def _transition(m: Any, call: Options) -> Options:
    others = {"mask": call.get("mask"), "norm": m.layer_norm, "out": m.linear_o}
    return layouts.halves("a", "b", m.linear) | others


_MODEL = "intellifold.openfold.model"
_TRIMUL = f"{_MODEL}.triangular_multiplicative_update.FusedTriangleMultiplicativeUpdate"

REPLACEMENTS = (
    layouts.gated_attention(f"{_MODEL}.primitives.Attention"),
    layer(
        f"{_MODEL}.triangular_attention.TriangleAttention",
        "triangle_attention",
        _triangle_attention,
    ),
    layer(_TRIMUL, "trimul", _trimul),
    layer(f"{_MODEL}.pairformer.Transition", "transition", _transition),
    network.replacement(f"{_MODEL}.model.IntelliFold.forward"),
)
