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

# The flags by which OpenFold3 and Boltz ask for other packages' kernels.
_CUEQUIVARIANCE_FLAGS = (
    "use_cueq_triangle_kernels",
    "use_kernels",
    "use_cuequiv_mul",
    "use_cuequiv_attn",
)
_TRITON_FLAG = "use_triton_triangle_kernels"
_DEEPSPEED_FLAG = "use_deepspeed_evo_attention"
_KERNEL_NAMES = "triangle_attention", "triangle_multiplicative"  # in which Protenix names a package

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
        no_cuequivariance = plain or bool(torch.version.hip) or not _HAS_CUEQUIVARIANCE
        options = dict(self.options)
        for name, value in self.options.items():
            if name in _KERNEL_NAMES:
                if plain or (no_cuequivariance and value == "cuequivariance"):
                    options[name] = "torch"
            elif name in _CUEQUIVARIANCE_FLAGS:
                options[name] = value and not no_cuequivariance
            elif name == _TRITON_FLAG:
                options[name] = value and _HAS_TRITON and not plain
            elif name == _DEEPSPEED_FLAG:
                options[name] = value and not plain
        asked = self.options.get("use_cueq_triangle_kernels")
        if asked and no_cuequivariance and "_add_with_inplace" in options:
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
