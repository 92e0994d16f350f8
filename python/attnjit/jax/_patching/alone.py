"""A call as pure functions of its weights and arrays, apart from the job's Haiku transform.

They must be traced where no transform is active, as on the thread of `outside_traces`.
"""

import contextlib
import contextvars
import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import absl.logging
import haiku as hk
import jax
import jax.numpy as jnp

from attnjit.jax import _calls
from attnjit.jax._calls import Array, Arrays
from attnjit.jax._kernels import Shape, shapes_of
from attnjit.jax._patching.replacement import Call, Keep, Replacement

_TOP = "~"  # Haiku's name for the scope outside all modules

only_stock = contextvars.ContextVar("only_stock", default=False)
"""Set while the model's own code is traced as a reference, with nothing replaced inside it."""


def _is_shown(record: logging.LogRecord) -> bool:
    """tokamax warns of each shape that it has no tuning for, and a check's are not the job's."""
    return record.levelno >= logging.ERROR or not only_stock.get()


absl.logging.get_absl_logger().addFilter(_is_shown)


@contextlib.contextmanager
def _in_scope(scope: str) -> Iterator[None]:
    if scope == _TOP:
        yield
        return
    # Haiku marks a name as taken in the scope around it, which must not be one of the job's.
    with hk.name_scope(hk.force_name("attnjit")), hk.name_scope(hk.force_name(scope)):
        yield


class Weights(Mapping[str, Array]):
    """Reads each from Haiku when it is asked for, so the job's getters slice and cast it."""

    def __init__(self, scope: str, shapes: Mapping[str, Shape]) -> None:
        self._shapes = shapes
        self._full_names = {name.removeprefix(f"{scope}/"): name for name in shapes}

    def __getitem__(self, name: str) -> Array:
        full_name = self._full_names[name]
        scope, _, last = full_name.rpartition("/")
        with _in_scope(scope):
            return hk.get_parameter(last, self._shapes[full_name].shape, jnp.float32)

    def __contains__(self, name: object) -> bool:
        return name in self._full_names

    def __iter__(self) -> Iterator[str]:
        return iter(self._full_names)

    def __len__(self) -> int:
        return len(self._full_names)


@dataclasses.dataclass(frozen=True)
class Outline:
    """What the model's own code reads and gives."""

    weights: dict[str, Shape]
    """By their full names, in the dtypes that it asks for."""
    result: Any


def outline_of(tree: Any) -> Any:
    return jax.tree.map(lambda array: Shape(array.shape, array.dtype), tree)


def without_data(call: Call) -> Call:
    return call.with_arrays(list(shapes_of(call.arrays)))


def _run_stock(call: Call) -> Any:
    token = only_stock.set(True)
    try:
        with _in_scope(call.scope):
            return call.run_stock()
    finally:
        only_stock.reset(token)


def trace(call: Call) -> Outline:
    results = []

    def zeros(create: Callable[..., Array], shape: Any, dtype: Any, _: Any, context: Any) -> Array:
        return create(shape, dtype, jnp.zeros)

    def run(arrays: list[Array]) -> None:
        with hk.custom_creator(zeros):
            results.append(outline_of(_run_stock(call.with_arrays(arrays))))

    params = jax.eval_shape(hk.transform(run).init, None, list(shapes_of(call.arrays)))
    weights = {f"{scope}/{n}": w for scope, own in params.items() for n, w in own.items()}
    return Outline(outline_of(weights), results[0])


def run_ours(replacement: Replacement, call: Call, weights: Mapping[str, Shape]) -> Any:
    """Runs inside a transform. A weight that goes unread means that the layer is another one."""
    read = set()

    def note(next_getter: Callable[[Array], Array], value: Array, context: Any) -> Array:
        read.add(context.full_name)
        return next_getter(value)

    with hk.custom_getter(note), _calls.changed_defaults(part=replacement.part):
        result = replacement.run(dataclasses.replace(call, weights=Weights(call.scope, weights)))
    if unread := weights.keys() - read:
        raise Keep(f"it has the weight {min(unread).removeprefix(f'{call.scope}/')}")
    return result


def _pure(
    replacement: Replacement, call: Call, run: Callable[[Call], Any]
) -> Callable[[Arrays, list[Array]], Any]:
    def forward(arrays: list[Array]) -> Any:
        whole = call.with_arrays(arrays)
        return replacement.compared(whole, run(whole)) if replacement.compared else run(whole)

    def apply(weights: Arrays, arrays: list[Array]) -> Any:
        params: dict[str, Arrays] = {}
        for name, weight in weights.items():
            scope, _, last = name.rpartition("/")
            params.setdefault(scope, {})[last] = weight
        return hk.transform(forward).apply(params, None, arrays)

    return apply


def ours(replacement: Replacement, call: Call, outline: Outline, **defaults: Any) -> Any:
    def run(call: Call) -> Any:
        with _calls.changed_defaults(**defaults), _in_scope(call.scope):
            return run_ours(replacement, call, outline.weights)

    return _pure(replacement, call, run)


def stock(replacement: Replacement, call: Call, outline: Outline) -> Any:
    """The model's own code as the job runs it."""
    pure = _pure(replacement, call, _run_stock)
    return lambda weights, arrays: pure(
        {name: weight.astype(outline.weights[name].dtype) for name, weight in weights.items()},
        arrays,
    )


def plain(replacement: Replacement, call: Call) -> Call:
    return replacement.plain(call) if replacement.plain else call


def widened(array: Array) -> Array:
    return array.astype(jnp.float32) if jnp.issubdtype(array.dtype, jnp.floating) else array


def reference(replacement: Replacement, call: Call) -> Any:
    """The model's own code in full float32, with its own kernels off."""
    pure = _pure(replacement, plain(replacement, call), _run_stock)

    def apply(weights: Arrays, arrays: list[Array]) -> Any:
        with jax.default_matmul_precision("highest"):
            return pure(*jax.tree.map(widened, (weights, arrays)))

    return apply
