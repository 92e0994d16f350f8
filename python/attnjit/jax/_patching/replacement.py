"""What a model's folder says of the code that attnjit stands in for."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from attnjit import _ledger
from attnjit._library import Precision
from attnjit.jax import _calls
from attnjit.jax._calls import Array


class Keep(Exception):
    """Leaves a call to the model's own code. Its argument is the reason."""


@dataclasses.dataclass(frozen=True)
class Call:
    """One call of a replaced method or function, as it is traced."""

    stock: Callable[..., Any]
    module: Any
    """The Haiku module, or None for a function."""
    options: dict[str, Any]
    """The other arguments by name, with their defaults."""
    scope: str
    """Haiku's name for the module."""
    weights: Mapping[str, Array] = dataclasses.field(default_factory=dict)
    """All that the model's own code reads, by their names within `scope`."""

    @property
    def precision(self) -> Precision:
        """For float32 arrays."""
        return _calls.float32_precision()

    def run_stock(self) -> Any:
        signature = inspect.signature(self.stock)
        own = {} if self.module is None else {next(iter(signature.parameters)): self.module}
        bound = inspect.BoundArguments(signature, own | self.options)  # type: ignore[arg-type]
        return self.stock(*bound.args, **bound.kwargs)

    @property
    def arrays(self) -> list[Array]:
        return [leaf for leaf in jax.tree.leaves(self.options) if is_array(leaf)]

    def with_arrays(self, arrays: list[Array]) -> "Call":
        others = iter(arrays)
        options = jax.tree.map(lambda leaf: next(others) if is_array(leaf) else leaf, self.options)
        return dataclasses.replace(self, options={name: options[name] for name in self.options})


def is_array(value: object) -> bool:
    return isinstance(value, jax.Array | np.ndarray | jax.ShapeDtypeStruct)


@dataclasses.dataclass(frozen=True, eq=False)
class Replacement:
    part: str
    target: str
    """Such as "package.module:Class.method" or "package.module:function"."""
    run: Callable[[Call], Any]
    """Gives what the model's own code would, or raises."""
    sources: tuple[str, ...] = ()
    """The modules that this code is in. If their digests are known, one probe is left out."""
    shapes: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Words for the dimensions of arguments. A small probe shrinks all but "channels" and "_"."""
    probe: Callable[[Call, np.random.Generator, bool], Call] | None = None
    """Makes a probe's arguments, small or not, where random numbers and masks will not do."""
    plain: Callable[[Call], Call] | None = None
    """Gives the call with the model's own kernels switched off."""
    compared: Callable[[Call, Any], Any] | None = None
    """Gives a result with zeros where it does not matter."""
    contains: tuple[str, ...] = ()
    """Other parts that it computes. A user who keeps one of them keeps this too."""


@dataclasses.dataclass(frozen=True, eq=False)
class Override:
    """Wraps any function or method, unchecked. `run` gets the original, and then the arguments."""

    target: str
    run: Callable[..., Any]
    part: str | None = None
    """If this is kept, the override is not installed."""
    optional: bool = False
    """Whether a version of the model may lack the target."""


def _time(stock: Callable[..., Any], /, *positional: Any, **named: Any) -> Any:
    with _ledger.timing_network():
        return jax.block_until_ready(stock(*positional, **named))


def timed(target: str) -> Override:
    """For what runs the model's compiled network. The time includes JAX's compiles."""
    return Override(target, _time, optional=True)
