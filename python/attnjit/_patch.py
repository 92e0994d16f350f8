"""Switches an installed OpenFold3 over to attnjit."""

import dataclasses
import importlib
import sys
from collections.abc import Callable

from attnjit._library import Precision, precision_code

_MODULE = "openfold3.core.model.primitives.attention"


@dataclasses.dataclass(frozen=True)
class Patch:
    """What `patch` replaced. As a context manager, it undoes the patch on exit."""

    replaced: tuple[str, ...]
    undo: Callable[[], None] = dataclasses.field(repr=False)

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


def patch(*, precision: Precision | None = None, quiet: bool = False) -> Patch:
    """Sends every attention call of OpenFold3 to attnjit, in models already built too.

    `precision` is that of float32 calls. By default it is "tf32" whenever PyTorch's own matrix
    products use TF32, and else "full". Calls for which the model asks for high precision take that
    default in place of "bf16". Unless `quiet`, says on stderr what was replaced.
    """
    precision_code("full" if precision is None else precision)
    try:
        attention = importlib.import_module(_MODULE).Attention
    except (ImportError, AttributeError) as error:
        raise ImportError(f"attnjit.patch() needs a working openfold3 package: {error}") from error
    from attnjit.torch._openfold3_forward import make_forward

    previous = attention.forward
    attention.forward = make_forward(previous, precision)
    name = f"{_MODULE}.Attention.forward"
    if not quiet:
        calls = "triangle, pair-bias, diffusion and atom attention"
        print(f"attnjit: replaced {name} ({calls})", file=sys.stderr)
    return Patch((name,), lambda: setattr(attention, "forward", previous))
