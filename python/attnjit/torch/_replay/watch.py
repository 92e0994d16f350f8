"""Notices changes to what a replay takes as fixed: tensors, and the Python state of modules."""

import operator
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from attnjit.torch import _nested

_version = operator.attrgetter("_version")

# What every module has, and no `forward` writes to.
_BOOKKEEPING = frozenset(vars(nn.Module())) - {"training", "_parameters", "_buffers"}


class FixedTensors:
    """PyTorch counts the writes to a tensor, unless inference mode made it. Then sums tell."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._counted = [tensor for tensor in tensors if not tensor.is_inference()]
        self._summed = [tensor for tensor in tensors if tensor.is_inference()]
        self._writes, self._sums = self._count(), self._sum()

    def _count(self) -> int:
        return sum(map(_version, self._counted))

    def _sum(self) -> list[str]:
        """In hexadecimal, in which a NaN equals itself."""
        sums = [t.sum(dtype=torch.float32 if t.is_floating_point() else None) for t in self._summed]
        return [float(value).hex() for value in sums]

    def were_written(self) -> bool:
        """Quick enough for every step."""
        return self._count() != self._writes

    def have_changed(self) -> bool:
        """Waits for the GPU."""
        return self.were_written() or self._sum() != self._sums


def python_state(arguments: Iterable[Any]) -> list[Any]:
    """All that the modules among these hold, with what their classes and source files hold."""
    modules = [m for each in arguments if isinstance(each, nn.Module) for m in each.modules()]
    classes = [
        cls for cls in dict.fromkeys(map(type, modules)) if "torch.nn." not in cls.__module__
    ]
    files = (sys.modules[name] for name in dict.fromkeys(cls.__module__ for cls in classes))
    return _nested.leaves(
        [
            value
            for holder in (*modules, *classes, *files)
            for name, value in vars(holder).items()
            if name not in _BOOKKEEPING and not name.startswith("__")
        ]
    )


def is_same_state(before: list[Any], after: list[Any]) -> bool:
    return len(before) == len(after) and all(
        one is other or (isinstance(one, int | float | str) and one == other)
        for one, other in zip(before, after, strict=True)
    )
