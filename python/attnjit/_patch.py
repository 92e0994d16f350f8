"""Switches an installed OpenFold3 over to attnjit."""

import contextlib
import dataclasses
import pkgutil
import sys
from collections.abc import Callable

from attnjit._library import Precision, precision_code

_PACKAGE = "openfold3.core.model"
_TRIMUL = "layers.triangular_multiplicative_update"

# Each class, and what makes its forward method.
_REPLACEMENTS = {
    "primitives.attention.Attention": "_openfold3_forward:make_forward",
    "layers.triangular_attention.TriangleAttention": "_openfold3_pair:triangle_attention_forward",
    f"{_TRIMUL}.TriangleMultiplicativeUpdate": "_openfold3_pair:trimul_forward",
    f"{_TRIMUL}.FusedTriangleMultiplicativeUpdate": "_openfold3_pair:trimul_forward",
    "layers.transition.SwiGLUTransition": "_openfold3_pair:transition_forward",
    "latent.base_blocks.PairBlock": "_openfold3_pair:block_forward",
}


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
    """Sends OpenFold3's attention and pair layers to attnjit, in models already built too.

    `precision` is that of float32 calls. By default it is "tf32" whenever PyTorch's own matrix
    products use TF32, and else "full". Calls for which the model asks for high precision take that
    default in place of "bf16". Unless `quiet`, says on stderr what was replaced.
    """
    precision_code("full" if precision is None else precision)
    try:
        classes = {name: pkgutil.resolve_name(f"{_PACKAGE}.{name}") for name in _REPLACEMENTS}
    except (ImportError, AttributeError) as error:
        raise ImportError(f"attnjit.patch() needs a working openfold3 package: {error}") from error
    forwards = {
        name: pkgutil.resolve_name(f"attnjit.torch.{maker}")(classes[name].forward, precision)
        for name, maker in _REPLACEMENTS.items()
    }
    undo = contextlib.ExitStack()
    for name, cls in classes.items():
        if "forward" in vars(cls):
            undo.callback(setattr, cls, "forward", cls.forward)
        else:
            undo.callback(delattr, cls, "forward")
        cls.forward = forwards[name]
    if not quiet:
        names = ", ".join(cls.__name__ for cls in classes.values())
        print(f"attnjit: replaced the forward method of OpenFold3's {names}", file=sys.stderr)
    return Patch(tuple(f"{_PACKAGE}.{name}.forward" for name in classes), undo.close)
