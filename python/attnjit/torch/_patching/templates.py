"""What the replacements of the template embedders share.

A job with fewer templates than the model's number is filled up with equal ones.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from attnjit.torch._patching import pair, structure
from attnjit.torch._patching.replacement import Call, Keep


def objection(call: Call, skips: structure.Submodules) -> Keep | None:
    """Against running the embedder's submodules less often than it does."""
    if call.module.training or torch.compiler.is_compiling():
        return Keep(None)
    z = call.options["z"]
    if (
        keep := pair.tensor_objection(
            z, *(call.module.parameters() if torch.is_grad_enabled() else ())
        )
    ) is not None:
        return keep
    verdict = structure.examine_tree(call.module, skips)
    return Keep(verdict) if isinstance(verdict, str) else None


def distinct(features: Sequence[Tensor], dimension: int) -> dict[int, int]:
    """The number of each template that is unlike all before it, and how many are like it.

    It waits for the GPU. The features are compared in their order, so put the small ones first.
    """
    templates = list(zip(*(feature.unbind(dimension) for feature in features), strict=True))
    counts: dict[int, int] = {}
    for number, template in enumerate(templates):
        alike = (other for other in counts if all(map(torch.equal, templates[other], template)))
        first = next(alike, number)
        counts[first] = counts.get(first, 0) + 1
    return counts
