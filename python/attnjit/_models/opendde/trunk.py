"""OpenDDE's pair layers on attnjit."""

from typing import Any

from attnjit.torch._patching import layouts, network
from attnjit.torch._patching.mapping import layer, switching_off
from attnjit.torch._patching.replacement import Options

with_usable_kernels = switching_off(
    cuequivariance={"triangle_attention": "torch", "triangle_multiplicative": "torch"}
)


def _transition(m: Any, _: Options) -> Options:
    return dict(norm=m.layernorm1, a=m.linear_no_bias_a, b=m.linear_no_bias_b, out=m.linear_no_bias)


_TRIANGLE = "opendde.model.triangular.triangular"

REPLACEMENTS = (
    layouts.gated_attention("opendde.model.triangular.layers.Attention"),
    layer(f"{_TRIANGLE}.TriangleAttention", "triangle_attention", layouts.triangle_attention),
    layer(f"{_TRIANGLE}.TriangleMultiplicativeUpdate", "trimul", layouts.trimul),
    layer("opendde.model.modules.primitives.Transition", "transition", _transition),
    network.replacement("opendde.model.opendde.OpenDDE.forward"),
)
