"""Rounds ColabFold's results to float16 on the GPU.

After each pass, its `predict` has NumPy do that. At 512 residues, NumPy takes twice as long as the
pass. Both round to the nearest value, so no bit changes.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from attnjit import _models
from attnjit.jax._calls import Array

_FEWEST_ELEMENTS = 2**20  # NumPy rounds a smaller array sooner than XLA compiles for it


@jax.jit
def _to_float16(arrays: dict[int, Array]) -> dict[int, Array]:
    return {place: array.astype(jnp.float16) for place, array in arrays.items()}


def _rounded(results: Any) -> Any:
    arrays, structure = jax.tree.flatten(results)
    large = {place: array for place, array in enumerate(arrays) if array.size >= _FEWEST_ELEMENTS}
    for place, array in _to_float16(large).items():
        arrays[place] = array
    return structure.unflatten(jax.device_get(arrays))


def predict(stock: Callable[..., Any], runner: Any, /, *positional: Any, **named: Any) -> Any:
    # DeepMind's package keeps float32, and ColabFold's rounds on the GPU itself from 2.3.22 on.
    if _models.source_objection("alphafold.model.model"):
        return stock(runner, *positional, **named)
    apply = runner.apply
    runner.apply = lambda *given: _rounded(apply(*given))
    try:
        return stock(runner, *positional, **named)
    finally:
        runner.apply = apply
