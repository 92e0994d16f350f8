"""Rounds ColabFold's results to float16 on the GPU.

After each pass, its `predict` has NumPy do that. At 512 residues, NumPy takes twice as long as the
pass. Both round to the nearest value, so no bit changes.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from attnjit import _ledger, _models
from attnjit.jax import _gpus
from attnjit.jax._calls import Array

PART = "start-up"

_MODULE = "alphafold.model.model"
_FEWEST_ELEMENTS = 2**20  # NumPy rounds a smaller array sooner than XLA compiles for it


@jax.jit
def _to_float16(arrays: dict[int, Array]) -> dict[int, Array]:
    return {place: array.astype(jnp.float16) for place, array in arrays.items()}


def _is_large(value: object) -> bool:
    return isinstance(value, jax.Array) and value.size >= _FEWEST_ELEMENTS


def _rounded(results: Any) -> Any:
    values, structure = jax.tree.flatten(results)
    large = {place: value for place, value in enumerate(values) if _is_large(value)}
    for place, array in _to_float16(large).items():
        values[place] = array
    return structure.unflatten(jax.device_get(values))


class _RoundingRunner:
    """What `predict` gets in place of the runner, which stays as it is for its other callers."""

    def __init__(self, runner: Any) -> None:
        self._runner = runner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runner, name)

    def apply(self, *given: Any) -> Any:
        results = jax.block_until_ready(self._runner.apply(*given))  # an error here is the job's
        try:
            return _rounded(results)
        except jax.errors.JaxRuntimeError as error:
            if _gpus.is_device_error(error):
                raise
            reason = _gpus.reason_of(error)
        _ledger.warn_once("rounding", f"attnjit falls back to the model's own rounding: {reason}")
        _ledger.keep(PART, reason)
        return results


def _is_known(predict: Callable[..., Any]) -> bool:
    """DeepMind's keeps float32, as a script's own may. From 2.3.22 on, ColabFold's uses the GPU."""
    is_the_packages = getattr(predict, "__globals__", {}).get("__name__") == _MODULE
    return is_the_packages and _models.source_objection(_MODULE) is None


def predict(stock: Callable[..., Any], runner: Any, /, *positional: Any, **named: Any) -> Any:
    return stock(_RoundingRunner(runner) if _is_known(stock) else runner, *positional, **named)
