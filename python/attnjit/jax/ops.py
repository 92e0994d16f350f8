"""Every operation of the library, by its name: `ops.transition(x=x, a_weight=..., eps=1e-5)`.

They are made from the library's schemas. A packed tensor is an opaque pytree.
"""

from typing import TYPE_CHECKING, Any

from attnjit._library import Precision
from attnjit._schemas import SCHEMAS, Schema
from attnjit.jax import _dispatch, _kernels


class Operator:
    """Takes the inputs and scalars of its `schema` as keywords.

    `precision` is for float32 arrays, and by default follows `jax.default_matmul_precision`.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        names = [spec.name for spec in self.schema.tensors]
        names += [f"{scalar.name}={scalar.default}" for scalar in self.schema.scalars]
        return f"attnjit.jax.ops.{self.name}(*, {', '.join(names)}, precision=None)"

    @property
    def schema(self) -> Schema:
        return SCHEMAS[self.name]

    def __call__(self, *, precision: Precision | None = None, **arguments: Any) -> Any:
        """Returns the output, or a tuple of them in the schema's order.

        Give True for an optional output. If a kernel cannot be had, tracing raises attnjit.Error.
        """
        results = _dispatch.serve(*_dispatch.read(self.name, arguments, precision))
        return results[0] if len(results) == 1 else tuple(results)

    def refusal(self, *, precision: Precision | None = None, **arguments: Any) -> str | None:
        """Why the kernels do not take such a call, or None if they do. It needs no GPU."""
        try:
            call, given = _dispatch.read(self.name, arguments, precision)
        except (TypeError, ValueError) as error:
            return str(error)
        return _kernels.refusal(call, list(given.values()))


__all__ = list(SCHEMAS)
globals().update({name: Operator(name) for name in SCHEMAS})

if TYPE_CHECKING:

    def __getattr__(name: str) -> Operator: ...
