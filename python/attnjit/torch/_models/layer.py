"""How a model's module describes a method that it replaces."""

import dataclasses
import enum
import importlib.util
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from attnjit._library import Precision
from attnjit.torch import _nested
from attnjit.torch._models.structure import Parts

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
_OTHERS_OFF = {"use_triton_triangle_kernels": False, "use_deepspeed_evo_attention": False}

# Protenix installs cuEquivariance's wheel on ROCm too, where it cannot run.
_HAS_CUEQUIVARIANCE = importlib.util.find_spec("cuequivariance_ops_torch") is not None
_HAS_TRITON = importlib.util.find_spec("triton") is not None


@dataclasses.dataclass(frozen=True)
class Settings:
    """Those of one patch."""

    precision: Precision | None
    verify: bool
    keep: frozenset[str]


@dataclasses.dataclass(frozen=True)
class Keep:
    """A replacement's answer to a call that the model's own method has to serve."""

    reason: str | None
    """None for a call that no user would expect attnjit to serve."""
    warning: str | None = None
    """The topic of a warning, if this is news that should not wait for the closing line."""


@dataclasses.dataclass
class Call:
    """One call of a replaced method."""

    module: Any
    options: Options
    """The arguments that were passed, by name."""
    stock: Callable[..., Any]
    settings: Settings
    can_start_again: bool = True
    """Whether the model's own method could still take over. If not, an error is the job's."""
    applied: tuple[Any, ...] = ()
    """The layers of a block whose updates its pair tensor, in `options`, holds already."""

    @property
    def precision(self) -> Precision | None:
        return self.settings.precision

    @property
    def tensors(self) -> list[Tensor]:
        return [value for value in self.options.values() if isinstance(value, Tensor)]

    def copy(self) -> "Call":
        """The same call on tensors of its own, since a layer may write to them."""
        return dataclasses.replace(
            self, options=_nested.replace(Tensor, Tensor.clone, self.options)
        )

    def run_stock(self, *, plain: bool = False) -> Any:
        """Runs the model's own method, with those of the kernels that it asks for which can run.

        With `plain`, it gets PyTorch's alone.
        """
        off: Options = {}
        if plain or torch.version.hip or not _HAS_CUEQUIVARIANCE:
            off.update(_CUEQUIVARIANCE_OFF)
        if plain:
            off.update(_OTHERS_OFF)
        elif not _HAS_TRITON:
            off["use_triton_triangle_kernels"] = False
        options = {name: off.get(name, value) for name, value in self.options.items()}
        if not plain and self.options.get("triangle_attention") in ("triattention", "deepspeed"):
            options["triangle_attention"] = self.options["triangle_attention"]
        cueq = "use_cueq_triangle_kernels"
        if cueq in off and self.options.get(cueq) and "_add_with_inplace" in options:
            options["inplace_safe"] = False  # that kernel returns the bare update regardless
        return self.stock(self.module, **options)


class Role(enum.Enum):
    ATTENTION = enum.auto()
    PAIR = enum.auto()
    """One of the fused pair layers."""
    BLOCK = enum.auto()
    """Five of those in a row."""
    SAMPLING = enum.auto()
    """A step of diffusion or what is around it. The rollout checks and counts its own calls."""
    NETWORK = enum.auto()
    """The whole model, which is only timed."""


@dataclasses.dataclass(frozen=True)
class Layer:
    name: str
    """What reports call it: one of attnjit._parts.PARTS."""
    role: Role
    target: str
    """As `package.module.Class.method`."""
    run: Callable[[Call], Any]
    """Returns the method's result, or `Keep` before it has changed anything."""
    reads: tuple[str, ...] = ()
    """The modules, beside the target's, whose code `run` stands in for."""
    parts: Parts = dataclasses.field(default_factory=dict)
    """The submodules that `run` does not call as the method does."""

    @property
    def method(self) -> str:
        return self.target.rpartition(".")[2]
