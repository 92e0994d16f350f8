"""Random weights and arguments for a call, and the distance between two results."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from attnjit.jax._calls import Array, Arrays
from attnjit.jax._kernels import Shape
from attnjit.jax._patching.replacement import Call, Replacement, is_array

_LENGTHS = 13, 11, 7, 5  # all unequal, so that a transpose shows
_WIDTHS = "channels", "_"
_PADDING = 2


def _small_shape(shape: tuple[int, ...], words: list[str], lengths: dict[str, int]) -> list[int]:
    """Dimensions before those that have words are a batch."""
    leading = len(shape) - len(words)
    named = zip(words, shape[leading:], strict=True)
    return [min(extent, 2) for extent in shape[:leading]] + [
        extent
        if word in _WIDTHS or extent == 1
        else lengths.setdefault(word, _LENGTHS[len(lengths) % len(_LENGTHS)])
        for word, extent in named
    ]


def _mask(shape: list[int], random: np.random.Generator) -> Array:
    """Padded along its last two dimensions, and with holes that no transpose keeps."""
    kept = random.random(shape) > 0.2
    for axis in range(-min(2, len(shape)), 0):
        if shape[axis] > 2 * _PADDING:
            np.moveaxis(kept, axis, 0)[-_PADDING:] = False
    return kept


def arguments(replacement: Replacement, call: Call, small: bool) -> Call:
    random = np.random.default_rng(0)
    if replacement.probe:
        return replacement.probe(call, random, small)
    lengths: dict[str, int] = {}

    def draw(name: str, like: Any) -> Any:
        if not is_array(like):
            return like
        shape = list(like.shape)
        if small and name in replacement.shapes:
            words = [word for word in replacement.shapes[name].split() if word != "..."]
            shape = _small_shape(like.shape, words, lengths)
        if name.endswith("mask"):
            return _mask(shape, random).astype(like.dtype)
        if not jnp.issubdtype(like.dtype, jnp.floating):
            raise TypeError(f"no probe can make up its argument {name}")
        return random.standard_normal(shape, np.float32).astype(like.dtype)

    options = {
        name: jax.tree.map(lambda like, name=name: draw(name, like), value)
        for name, value in call.options.items()
    }
    return dataclasses.replace(call, options=options)


def weights(shapes: Mapping[str, Shape]) -> Arrays:
    random = np.random.default_rng(1)

    def draw(name: str, shape: tuple[int, ...]) -> Array:
        values = random.standard_normal(shape, np.float32)
        if len(shape) < 2 or name in ("scale", "offset", "bias"):
            return values / 2 + np.float32(name == "scale")
        return values / np.float32(math.sqrt(max(shape)))

    return {name: draw(name.rpartition("/")[2], like.shape) for name, like in shapes.items()}


def relative_error(found: Any, expected: Any) -> float:
    """The largest among the arrays of two results. NaN if either is not finite."""

    def of_arrays(found: Array, expected: Array) -> float:
        found, expected = (np.asarray(x).astype(np.float32).ravel() for x in (found, expected))
        vectors = found - expected, expected
        difference, size = (np.einsum("i,i", x, x, dtype=np.float64) for x in vectors)
        return math.sqrt(difference / size) if size else math.inf if difference else 0.0

    return float(np.max(jax.tree.leaves(jax.tree.map(of_arrays, found, expected))))


def has_narrow_floats(call: Call) -> bool:
    return any(array.dtype in (jnp.bfloat16, jnp.float16) for array in call.arrays)
