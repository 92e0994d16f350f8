"""How a model's module describes a method that it replaces."""

import dataclasses
import importlib.util
from collections.abc import Callable
from typing import Any

from attnjit._library import Precision

Options = dict[str, Any]

# The arguments that ask a model for other packages' kernels, and the values that do not.
_CUEQUIVARIANCE_OFF = {
    "use_cueq_triangle_kernels": False,
    "use_kernels": False,
    "use_cuequiv_mul": False,
    "use_cuequiv_attn": False,
    "triangle_attention": "torch",
    "triangle_multiplicative": "torch",
}
_HAS_CUEQUIVARIANCE = importlib.util.find_spec("cuequivariance_ops_torch") is not None


@dataclasses.dataclass(frozen=True)
class Keep:
    """A replacement's answer to a call that the model's own method has to serve."""

    reason: str | None
    """None for a call that no user would expect attnjit to serve."""


@dataclasses.dataclass
class Call:
    """One call of a replaced method."""

    module: Any
    options: Options
    """The arguments that were passed, by name."""
    stock: Callable[..., Any]
    precision: Precision | None
    verify: bool

    def run_stock(self, *, triton: bool = False, cuequivariance: bool = True) -> Any:
        """Runs the model's own method, which gets the kernels that it asks for if it may."""
        options = dict(self.options)
        if not (cuequivariance and _HAS_CUEQUIVARIANCE):
            for name, off in _CUEQUIVARIANCE_OFF.items():
                if name in options:
                    options[name] = off
            if self.options.get("use_cueq_triangle_kernels") and "_add_with_inplace" in options:
                options["inplace_safe"] = False  # that kernel returns the bare update regardless
        if not triton and "use_triton_triangle_kernels" in options:
            options["use_triton_triangle_kernels"] = False
        return self.stock(self.module, **options)


@dataclasses.dataclass(frozen=True)
class Layer:
    name: str
    """What reports call it."""
    target: str
    """As `package.module.Class.method`."""
    run: Callable[[Call], Any]
    """Returns the method's result, or `Keep` before it has changed anything."""
    reads: tuple[str, ...] = ()
    """The modules, beside the target's, whose code `run` stands in for."""
    checked: bool = True
    """Whether `--verify` runs it beside the model's own."""
