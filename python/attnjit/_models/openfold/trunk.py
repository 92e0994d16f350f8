"""OpenFold 2's pair layers on attnjit."""

from typing import Any

from attnjit.torch._patching import layouts
from attnjit.torch._patching.mapping import layer, switching_off
from attnjit.torch._patching.replacement import Call, Keep, Options, Replacement, Role

with_usable_kernels = switching_off(
    deepspeed={"use_deepspeed_evo_attention": False},
    own={"use_memory_efficient_kernel": False, "use_lma": False},
    cuequivariance={
        "use_cuequivariance_attention": False,
        "use_cuequivariance_multiplicative_update": False,
    },
)


def _attention(call: Call) -> Any:
    if call.options.get("use_flash"):
        return Keep("it asks for FlashAttention, whose mask has another form")
    return layouts.attend(call)


def _transition(m: Any, call: Options) -> Options:
    return dict(mask=call.get("mask"), norm=m.layer_norm, a=m.linear_1, out=m.linear_2, relu=True)


_TRIMUL = "openfold.model.triangular_multiplicative_update"

REPLACEMENTS = (
    Replacement(
        "attention", Role.ATTENTION, "openfold.model.primitives.Attention.forward", _attention
    ),
    layer(
        "openfold.model.triangular_attention.TriangleAttention",
        "triangle_attention",
        layouts.triangle_attention,
    ),
    layer(f"{_TRIMUL}.TriangleMultiplicativeUpdate", "trimul", layouts.trimul),
    layer(f"{_TRIMUL}.FusedTriangleMultiplicativeUpdate", "trimul", layouts.trimul),
    layer("openfold.model.pair_transition.PairTransition", "transition", _transition),
)
