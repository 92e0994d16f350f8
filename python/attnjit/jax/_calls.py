"""A call of an operation, without its data: what JAX keeps in a traced program."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator
from typing import Any

import jax

from attnjit._library import Precision
from attnjit._runtime import Scalars
from attnjit._schemas import SCHEMAS, Schema, TensorSpec

Array = Any  # a jax.Array, a tracer, or anything else with a shape and a dtype
Arrays = dict[str, Array]


@dataclasses.dataclass(frozen=True)
class Call:
    operation: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    scalars: Scalars
    precision: Precision
    order: tuple[int, ...] = ()
    """For attention: how the last dimensions of q and its like lie in memory, outermost first."""
    part: str | None = None
    """That of a patched model, which must go on if a later transformation finds no kernel."""

    @property
    def schema(self) -> Schema:
        return SCHEMAS[self.operation]

    def spec(self, name: str) -> TensorSpec:
        return next(spec for spec in self.schema.tensors if spec.name == name)

    def named(self, operands: Any) -> Arrays:
        return dict(zip(self.inputs, operands, strict=True))

    def order_of(self, name: str, rank: int) -> tuple[int, ...]:
        """The tensor's dimensions as they lie in memory, outermost first."""
        last = self.order if self.spec(name).shape.endswith("head_dim") else ()
        first = rank - len(last)
        return (*range(first), *(first + axis for axis in last))


@dataclasses.dataclass(frozen=True)
class Defaults:
    """For the calls that are traced meanwhile."""

    precision: Precision | None = None
    part: str | None = None
    plain: bool = False
    """Whether plain JAX computes them on a GPU too."""


_defaults = contextvars.ContextVar("defaults", default=Defaults())  # noqa: B039  (it is frozen)


def defaults() -> Defaults:
    return _defaults.get()


@contextlib.contextmanager
def changed_defaults(**changes: Any) -> Iterator[None]:
    token = _defaults.set(dataclasses.replace(defaults(), **changes))
    try:
        yield
    finally:
        _defaults.reset(token)


def float32_precision() -> Precision:
    """What JAX has been asked for. Its own default on a GPU is TF32."""
    asked = str(jax.config.jax_default_matmul_precision).lower()
    allows_tf32 = "none", "default", "bfloat16", "high", "tensorfloat32", "tf32_tf32_f32"
    return defaults().precision or ("tf32" if asked in allows_tf32 else "full")
