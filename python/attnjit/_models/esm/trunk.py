"""ESMFold2's pair layers on attnjit. It has no triangle attention."""

from typing import Any

from attnjit.torch._patching import layouts, network
from attnjit.torch._patching.mapping import layer, switching_off
from attnjit.torch._patching.replacement import Options

with_usable_kernels = switching_off()  # a layer that has been given a backend keeps it


def _transition(m: Any, _: Options) -> Options:
    return layouts.halves("a", "b", m.ffn.w12) | {"norm": m.norm, "out": m.ffn.w3}


def _transition_with_residual(m: Any, call: Options) -> Options:
    return _transition(m, call) | {"residual": True}


_MODEL = "esm.models.esmfold2"

REPLACEMENTS = (
    layer(f"{_MODEL}.layers.TriangleMultiplicativeBlock", "trimul", layouts.bundled_trimul),
    layer(f"{_MODEL}.layers.Transition", "transition", _transition_with_residual),
    layer(f"{_MODEL}.model.PairTransition", "transition", _transition),
    network.replacement(f"{_MODEL}.model.EsmFold2Model.forward"),
)
