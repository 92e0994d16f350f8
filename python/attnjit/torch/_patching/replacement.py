"""How a model's folder describes a method that it replaces."""

import dataclasses
import enum
import importlib.util
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from attnjit._library import Precision
from attnjit.torch import _nested
from attnjit.torch._patching.structure import Submodules

Options = dict[str, Any]

KernelChoice = Callable[[Options, Callable[[str], bool]], Options]
"""Gives a call's options with the kernels switched off that the second argument refuses.

That takes the name of a package of kernels, such as "cuequivariance" or "triton".
"""

_HAS_CUEQUIVARIANCE = importlib.util.find_spec("cuequivariance_ops_torch") is not None
_HAS_TRITON = importlib.util.find_spec("triton") is not None


def _can_run(kernels: str) -> bool:
    if kernels == "cuequivariance":  # a model may install its wheel on ROCm too
        return _HAS_CUEQUIVARIANCE and not torch.version.hip
    return _HAS_TRITON or kernels != "triton"


def _refuse(_: str) -> bool:
    return False


@dataclasses.dataclass(frozen=True)
class Settings:
    """Those of one patch."""

    precision: Precision | None
    verify: bool
    keep: frozenset[str]
    with_usable_kernels: KernelChoice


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
    is_known: bool = True
    """Whether the method's source is that of a release. If not, `_recognition` has passed it."""
    fingerprint: Any = None
    """The module's, as `_recognition` has just found it. It serves the call's parts too."""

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
        options = self.settings.with_usable_kernels(self.options, _refuse if plain else _can_run)
        return self.stock(self.module, **options)


class Role(enum.Enum):
    ATTENTION = enum.auto()
    PAIR = enum.auto()
    """One of the fused pair layers."""
    BLOCK = enum.auto()
    """Several layers in a row, whose updates are added inside their kernels."""
    LAYER = enum.auto()
    """Any other layer of a trunk."""
    EMBEDDER = enum.auto()
    """An embedder or a head, less some of its work or memory. It runs no race."""
    AROUND = enum.auto()
    """A method that only calls parts, each of which is checked and counted on its own."""
    SAMPLING = enum.auto()
    """A sampler, or a step of its denoiser. The rollout checks and counts its own calls."""
    NETWORK = enum.auto()
    """The whole model, which is only timed."""


@dataclasses.dataclass(frozen=True)
class Replacement:
    part: str
    """What reports call it: one of attnjit._parts.PARTS."""
    role: Role
    target: str
    """As `package.module.Class.method`."""
    run: Callable[[Call], Any]
    """Returns the method's result, or `Keep` before it has changed anything."""
    reads: tuple[str, ...] = ()
    """The modules, beside the target's, whose code `run` stands in for."""
    skips: Submodules = dataclasses.field(default_factory=dict)
    """The submodules that `run` does not call as the method does."""
    owner: type | None = None
    """The class, if a user has given it. Its name may then be one that cannot be imported."""
    switches: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Attributes with which a probe's copy of the layer runs on PyTorch's operators alone."""

    @property
    def method(self) -> str:
        return self.target.rpartition(".")[2]

    @property
    def can_be_checked(self) -> bool:
        """Whether `_recognition` can tell if a method of unknown source computes the same."""
        return self.role is not Role.EMBEDDER
