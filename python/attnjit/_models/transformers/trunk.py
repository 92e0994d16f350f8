"""The pair layers of ESMFold and ESMFold2 on attnjit."""

from typing import Any

from attnjit.torch._patching import layouts, network
from attnjit.torch._patching.mapping import layer, switching_off
from attnjit.torch._patching.replacement import Options

with_usable_kernels = switching_off()


def _relu_transition(m: Any, _: Options) -> Options:
    return dict(norm=m.mlp[0], a=m.mlp[1], out=m.mlp[3], relu=True, residual=True)


def _transition(m: Any, _: Options) -> Options:
    others = {"norm": m.norm, "out": m.mlp.down_proj, "residual": True}
    return layouts.halves("a", "b", m.mlp.gate_up_proj) | others


_FIRST = "transformers.models.esm.modeling_esmfold"
_SECOND = "transformers.models.esmfold2.modeling_esmfold2"

REPLACEMENTS = (
    layouts.gated_attention(f"{_FIRST}.EsmFoldAttention"),
    layer(f"{_FIRST}.EsmFoldTriangleAttention", "triangle_attention", layouts.triangle_attention),
    layer(f"{_FIRST}.EsmFoldTriangleMultiplicativeUpdate", "trimul", layouts.trimul),
    layer(f"{_FIRST}.EsmFoldResidueMLP", "transition", _relu_transition),
    layer(f"{_SECOND}.EsmFold2TriangleMultiplicativeUpdate", "trimul", layouts.bundled_trimul),
    layer(f"{_SECOND}.EsmFold2Transition", "transition", _transition),
    network.replacement(f"{_FIRST}.EsmForProteinFolding.forward"),
    network.replacement(f"{_SECOND}.EsmFold2Model.forward"),
)
