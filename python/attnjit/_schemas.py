"""What each operation takes, as the library publishes it. attnjit/attnjit.h explains the fields."""

import ctypes
import dataclasses
import functools
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from attnjit import _library


@dataclasses.dataclass(frozen=True)
class TensorSpec:
    name: str
    use: str
    optional: bool
    shape: str
    dtype: str
    broadcasts: str | None
    layout: str | None
    replaced_by: str | None
    in_place_of: str | None

    @property
    def is_written(self) -> bool:
        return self.use != "input"

    @property
    def has_batch(self) -> bool:
        return self.shape.startswith("...")

    @property
    def terms(self) -> list[str]:
        """One for each dimension past the batch."""
        return self.shape.split()[1 if self.has_batch else 0 :]


@dataclasses.dataclass(frozen=True)
class ScalarSpec:
    name: str
    kind: str
    default: float
    lowest: float
    highest: float


@dataclasses.dataclass(frozen=True)
class Limit:
    highest: int
    multiple: int
    choices: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Schema:
    name: str
    tensors: tuple[TensorSpec, ...]
    scalars: tuple[ScalarSpec, ...]
    limits: dict[str, Limit]
    packing: str | None

    def infer_shape(self, output: TensorSpec, given: Mapping[str, Any]) -> list[Any] | None:
        """From the inputs' shapes and the scalars, which may be symbolic. Checks nothing.

        None if only the library knows, as for a packed tensor.
        """
        extents = {
            scalar.name: int(given[scalar.name])
            for scalar in self.scalars
            if scalar.kind == "count" and given.get(scalar.name)
        }
        batch: list[Any] = []
        for spec in self.tensors:
            if given.get(spec.name) is None or spec.broadcasts == "all":
                continue
            shape, terms = given[spec.name].shape, spec.terms
            leading = len(shape) - len(terms)
            if leading < 0:
                return None
            extents = dict(zip(terms, shape[leading:], strict=True)) | extents
            if spec.has_batch:
                batch = _broadcast(batch, shape[:leading])
        sizes = [_extent(term, extents) for term in output.terms]
        if any(size is None for size in sizes):
            return None
        return batch + sizes if output.has_batch else sizes


def _broadcast(one: Sequence[Any], other: Sequence[Any]) -> list[Any]:
    rank = max(len(one), len(other))
    one, other = ([1] * (rank - len(shape)) + list(shape) for shape in (one, other))
    return [b if isinstance(a, int) and a == 1 else a for a, b in zip(one, other, strict=True)]


def _extent(term: str, extents: Mapping[str, Any]) -> Any:
    if term in extents:
        return extents[term]
    factors = [int(word) if word.isdigit() else extents.get(word) for word in term.split("*")]
    known = [factor for factor in factors if factor is not None]
    return math.prod(known) if len(known) == len(factors) else None


def _read(name: str) -> Schema:
    text = ctypes.c_char_p()
    _library.check(_library.schema(name.encode(), text))
    schema = json.loads(text.value or "")
    return Schema(
        name,
        tuple(TensorSpec(**tensor) for tensor in schema["tensors"]),
        tuple(ScalarSpec(**scalar) for scalar in schema["scalars"]),
        {
            limit["name"]: Limit(limit["highest"], limit["multiple"], tuple(limit["choices"]))
            for limit in schema["limits"]
        },
        schema["packing"],
    )


SCHEMAS = {name: _read(name) for name in _library.operation_names()}


@functools.lru_cache(maxsize=256)
def size_refusal(operation: str, sizes: tuple[tuple[str, int], ...]) -> str | None:
    """Why the operation has no kernels for these sizes, if it has none."""
    scalars = [_library.ScalarStruct(name.encode(), size) for name, size in sizes]
    array = (_library.ScalarStruct * len(scalars))(*scalars)
    return _library.refusal(_library.supports_sizes(operation.encode(), array, len(scalars)))
