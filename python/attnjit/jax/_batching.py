"""`vmap`: the mapped axis joins a dimension of the schema if the library allows, or is a loop."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.interpreters import batching

from attnjit._library import Error
from attnjit.jax import _gpus, _primitive
from attnjit.jax._calls import Array, Arrays, Call


def _words(call: Call, name: str) -> list[str]:
    return call.spec(name).shape.replace("noise_levels", "samples").split()


def _may_be_shared(call: Call, name: str, word: str) -> bool:
    return bool(call.spec(name).broadcasts) or (name, word) == ("conditioning", "samples")


def _joinable(call: Call, mapped: set[str]) -> str | None:
    """A dimension along which the operation's results do not depend on each other."""
    for word in ("samples", "batch", "..."):
        if all(word in _words(call, name) for name in (*mapped, *call.outputs)):
            return word
    return None


def _with_leading_axis(call: Call, given: Arrays, mapped: set[str], size: int) -> Arrays:
    def leading(name: str) -> int:
        return given[name].ndim - (name in mapped) - len(call.spec(name).terms)

    names = [name for name in given if call.spec(name).has_batch]
    rank, joined = max(map(leading, names)), dict(given)
    for name in names:
        array = given[name] if name in mapped else given[name][None]
        array = jnp.expand_dims(array, range(1, 1 + rank - leading(name)))
        # Each example has a gradient of its own, also of an input that they share.
        if not call.spec(name).broadcasts or f"grad_{name}" in call.outputs:
            array = jnp.broadcast_to(array, (size, *array.shape[1:]))
        joined[name] = array
    return joined


def _axis_of(call: Call, name: str, word: str) -> int:
    """Counted from the end."""
    return _words(call, name).index(word) - len(_words(call, name))


def _merged_into(word: str, call: Call, given: Arrays, mapped: set[str], size: int) -> Arrays:
    arrays = {}
    for name in (name for name in given if word in _words(call, name)):
        array = given[name] if name in mapped else given[name][None]
        arrays[name] = jnp.expand_dims(array, range(1, 2 + len(call.spec(name).terms) - array.ndim))
    extent = max(array.shape[_axis_of(call, name, word)] for name, array in arrays.items())
    joined = dict(given)
    for name, array in arrays.items():
        axis = array.ndim + _axis_of(call, name, word) - 1
        array = jnp.moveaxis(array, 0, axis)
        if not (_may_be_shared(call, name, word) and array.shape[axis : axis + 2] == (1, 1)):
            shape = *array.shape[:axis], size, extent, *array.shape[axis + 2 :]
            array = jnp.broadcast_to(array, shape)
        joined[name] = jax.lax.collapse(array, axis, axis + 2)
    return joined


def _in_one_call(word: str, call: Call, given: Arrays, mapped: set[str], size: int) -> list[Array]:
    if word == "...":
        return _primitive.bind(call, _with_leading_axis(call, given, mapped, size))

    def split(name: str, result: Array) -> Array:
        axis = result.ndim + _axis_of(call, name, word)
        shape = *result.shape[:axis], size, -1, *result.shape[axis + 1 :]
        return jnp.moveaxis(result.reshape(shape), axis, 0)

    results = _primitive.bind(call, _merged_into(word, call, given, mapped, size))
    return list(map(split, call.outputs, results))


def _batch(
    operands: Sequence[Array], axes: Sequence[int | None], *, call: Call, results: Sequence[Array]
) -> tuple[list[Array], list[int]]:
    given = call.named(operands)
    moved = {n: jnp.moveaxis(given[n], a, 0) for n, a in call.named(axes).items() if a is not None}
    size, first_axes = len(next(iter(moved.values()))), [0] * len(results)
    if size and (word := _joinable(call, set(moved))):
        try:
            joined = _in_one_call(word, call, given | moved, set(moved), size)
        except Error as error:  # the call for one example is known to be ready
            if _gpus.is_device_error(error):
                raise
        else:
            pairs = zip(joined, results, strict=True)
            return [array.reshape(size, *one.shape) for array, one in pairs], first_axes
    one_example = functools.partial(_primitive.bind, call)
    return jax.lax.map(lambda example: one_example(given | example), moved), first_axes


batching.primitive_batchers[_primitive.call_p] = _batch
