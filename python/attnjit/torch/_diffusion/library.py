"""The library's operations, as calls that are checked once and then made many times."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit._library import Precision
from attnjit.torch import _launch, _operators

Launch = Callable[[], None]


class _Bound:
    def __init__(self, entry: _launch.Entry, tensors: Sequence[Tensor]) -> None:
        self._entry, self._tensors = entry, tensors  # which it keeps alive
        self._addresses = [tensor.data_ptr() for tensor in tensors]

    def __call__(self) -> None:
        self._entry.run(self._addresses)


def bind(operation: str, precision: Precision, **arguments: Any) -> Launch:
    """Raises if the library does not support the call. It runs on the current device and stream."""
    given = {name: value for name, value in arguments.items() if value is not None}
    tensors = {name: value for name, value in given.items() if isinstance(value, Tensor)}
    scalars = tuple((name, float(value)) for name, value in given.items() if name not in tensors)
    return _Bound(_launch.Entry(operation, tensors, scalars, precision), list(tensors.values()))


def run(operation: str, precision: Precision, **arguments: Any) -> Tensor:
    """Makes a call once, and gives its output."""
    return _operators.run(operation, arguments, precision)[0]


def output_like(operation: str, output: str, precision: Precision, **arguments: Any) -> Tensor:
    """A tensor with that output's shape and dtype, and no memory."""
    shape, dtype = _operators.output_shape(operation, output, arguments, precision)
    return torch.empty(shape, dtype=dtype, device="meta")
