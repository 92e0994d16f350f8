"""Every operation of the library, by its name: `ops.transition(x=x, a_weight=..., eps=1e-5)`.

They are made from the library's schemas. They need GPU tensors, and have no gradients.
"""

from typing import TYPE_CHECKING, Any

import torch

from attnjit._library import Precision
from attnjit._schemas import SCHEMAS, Schema
from attnjit.torch import _operators
from attnjit.torch._precision import float32_precision


class Operator:
    """Takes the tensors and scalars of its `schema` as keywords.

    `precision` is for float32 tensors, and by default follows PyTorch's TF32 setting.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        names = [spec.name for spec in self.schema.tensors]
        names += [f"{scalar.name}={scalar.default}" for scalar in self.schema.scalars]
        return f"attnjit.torch.ops.{self.name}(*, {', '.join(names)}, precision=None)"

    @property
    def schema(self) -> Schema:
        return SCHEMAS[self.name]

    def __call__(self, *, precision: Precision | None = None, **arguments: Any) -> Any:
        """Returns the output, or a tuple of them in the schema's order.

        Give a tensor for an output to have it written there, or True for an optional one.
        """
        results = _operators.call(self.name, arguments, precision or float32_precision())
        return results[0] if len(results) == 1 else tuple(results)

    def refusal(self, *, precision: Precision | None = None, **arguments: Any) -> str | None:
        """Why such a call is not supported, or None if it is. The tensors may be on any device."""
        return _operators.refusal(self.name, arguments, precision or float32_precision())

    def output_shape(
        self, name: str, /, *, precision: Precision | None = None, **arguments: Any
    ) -> tuple[tuple[int, ...], torch.dtype]:
        """The shape and dtype of an output. Those of a packed tensor depend on the inputs' GPU."""
        return _operators.output_shape(self.name, name, arguments, precision or float32_precision())


__all__ = list(SCHEMAS)
globals().update({name: Operator(name) for name in SCHEMAS})

if TYPE_CHECKING:

    def __getattr__(name: str) -> Operator: ...
