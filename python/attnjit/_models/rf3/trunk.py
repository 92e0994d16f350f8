"""RF3's pair layers on attnjit. None has a mask."""

from typing import Any

from attnjit.torch._patching import layouts, network
from attnjit.torch._patching.mapping import layer, switching_off
from attnjit.torch._patching.replacement import Options

with_usable_kernels = switching_off()  # its layers choose by their attributes


def _triangle_attention(m: Any, _: Options) -> Options:
    ending = not m.start_node
    linears = dict(q=m.to_q, k=m.to_k, v=m.to_v, bias=m.to_b, gate=m.to_g, out=m.to_out)
    return linears | {"norm": m.norm, "ending": ending, "transpose_bias": ending}


def _trimul(m: Any, call: Options) -> Options:
    named = layouts.stacked_trimul(m, call, incoming=m.direction == "incoming")
    named["b_weight"] = named["b_weight"].float() / call["pair"].shape[-2]  # it takes a mean
    return named


def _transition(m: Any, _: Options) -> Options:
    return dict(norm=m.layer_norm_1, a=m.linear_1, b=m.linear_2, out=m.linear_3)


_ATTENTION = "rf3.model.layers.attention"
_PLAIN = {"use_cuequivariance": False}

REPLACEMENTS = (
    layer(f"{_ATTENTION}.TriangleAttention", "triangle_attention", _triangle_attention, _PLAIN),
    layer(f"{_ATTENTION}.TriangleMultiplication", "trimul", _trimul, _PLAIN),
    layer("rf3.model.layers.layer_utils.Transition", "transition", _transition),
    network.replacement("rf3.model.RF3.RF3WithConfidence.forward"),
)
