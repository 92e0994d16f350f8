"""What a block's calls have in common, kept for as long as its layers stay as they were.

Up to about 500 tokens a trunk waits for the host, and collecting a block's weights and describing
them takes longer than launching its kernels. Only addresses are kept: the kernels read the weights'
values in every call.
"""

import operator
import weakref
from collections.abc import Hashable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

_HOLDERS = "_parameters", "_buffers", "_modules"
_OF_ANY_MODULE = frozenset(vars(nn.Module())).difference(_HOLDERS)

_shape_and_dtype = operator.attrgetter("shape", "dtype")


class _Watch:
    """The settings, submodules and tensors of some layers, in lists that compare quickly."""

    def __init__(self, owner: nn.Module, layers: Iterable[nn.Module]) -> None:
        modules = [vars(module) for layer in layers for module in layer.modules()]
        holders = [owner._modules, *(own[name] for own in modules for name in _HOLDERS)]
        places: list[tuple[Any, str]] = [(holder, name) for holder in holders for name in holder]
        places += [(own, name) for own in modules for name in own if name not in _OF_ANY_MODULE]
        self._places = [place[0] for place in places], [place[1] for place in places]
        self._values = list(map(dict.get, *self._places))
        self._attributes = modules
        self._tensors = [value for value in self._values if isinstance(value, Tensor)]
        self._layouts = self._present_layouts()

    def _present_layouts(self) -> list[list[Any]]:
        """An attribute that was None leaves its module's dictionary as it becomes a parameter."""
        facts: tuple[Any, ...] = Tensor.data_ptr, Tensor.stride, _shape_and_dtype
        sizes = list(map(len, self._attributes))
        return [sizes, *(list(map(fact, self._tensors)) for fact in facts)]

    def holds(self) -> bool:
        are_same = all(map(operator.is_, map(dict.get, *self._places), self._values))
        return are_same and self._present_layouts() == self._layouts


_held: "weakref.WeakKeyDictionary[Any, dict[Hashable, tuple[_Watch, Any]]]" = (
    weakref.WeakKeyDictionary()
)


def forget() -> None:
    _held.clear()


def is_possible() -> bool:
    return not (torch.is_grad_enabled() or torch.compiler.is_compiling())


def get(owner: nn.Module, purpose: Hashable) -> Any:
    """What `put` was given, or None if there is nothing or it may be out of date."""
    found = _held.get(owner, {}).get(purpose)
    return found[1] if found is not None and found[0].holds() else None


def put(owner: nn.Module, purpose: Hashable, value: object, layers: Iterable[nn.Module]) -> None:
    """The value must follow from these submodules of the owner alone."""
    _held.setdefault(owner, {})[purpose] = _Watch(owner, layers), value
