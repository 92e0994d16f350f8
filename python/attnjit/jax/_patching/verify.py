"""`--verify`: each layer beside the model's own, on the weights and arguments of its first call.

Those exist only while the compiled program runs, which cannot wait for another one. So it hands
them to the host, and they are checked when the process ends.
"""

import atexit
import dataclasses
import math
import multiprocessing.util
import time
from typing import Any

import jax
import numpy as np

from attnjit import _ledger
from attnjit.jax import _calls, _gpus
from attnjit.jax._calls import Array
from attnjit.jax._patching import alone, probes
from attnjit.jax._patching.replacement import Call, Replacement

_TIMES_STOCK = 1.5
# For float32 calls, since a GPU may give the model more digits than it has asked for.
_ALLOWED = {"full": 1e-5, "tf32": 2e-3, "bf16": 1e-2}


@dataclasses.dataclass
class _Sample:
    replacement: Replacement
    call: Call
    outline: alone.Outline
    defaults: dict[str, Any]
    values: tuple[Any, Any]


_taken: set[tuple[str, str]] = set()
_waiting: list[_Sample] = []


def take_sample(replacement: Replacement, call: Call, outline: alone.Outline) -> None:
    """Adds to the program that is being traced."""
    site, shapes = (replacement.target, call.scope), alone.without_data(call)
    if site in _taken:
        return
    defaults = {"precision": call.precision, "plain": _calls.defaults().plain}

    def keep(*values: Any) -> None:
        if site not in _taken:
            _taken.add(site)
            copies = jax.tree.map(np.array, values)
            _waiting.append(_Sample(replacement, shapes, outline, defaults, copies))

    read = alone.Weights(call.scope, outline.weights).values()
    weights = dict(zip(outline.weights, read, strict=True))
    is_first = jax.pure_callback(lambda: np.bool_(site not in _taken), np.bool_(True))
    values = jax.lax.stop_gradient((weights, call.arrays))
    jax.lax.cond(is_first, lambda: jax.debug.callback(keep, *values), lambda: None)


def _timed(function: Any, *values: Any) -> tuple[Any, float]:
    compiled = jax.jit(function)
    jax.block_until_ready(compiled(*values))
    began = time.perf_counter()
    return jax.block_until_ready(compiled(*values)), time.perf_counter() - began


def _measure(sample: _Sample) -> tuple[float, float, float, float]:
    """The error, its bound, and the seconds of the replacement and of the model's own layer."""
    layer = sample.replacement, sample.call
    values: tuple[Array, Array] = jax.device_put(sample.values)
    precision = sample.defaults["precision"]
    expected = jax.jit(alone.reference(*layer))(*values)
    with jax.default_matmul_precision("highest" if precision == "full" else "default"):
        own, stock_seconds = _timed(alone.stock(*layer, sample.outline), *values)
        found, seconds = _timed(alone.ours(*layer, sample.outline, **sample.defaults), *values)
    bound = _TIMES_STOCK * probes.relative_error(own, expected)
    if not probes.has_narrow_floats(sample.call):
        bound = max(bound, _ALLOWED[precision])
    return probes.relative_error(found, expected), bound, seconds, stock_seconds


def check_samples() -> None:
    """A check that cannot be made, as for a lack of memory, fails."""
    while _waiting:
        sample = _waiting.pop(0)
        name = f"{sample.call.scope.rpartition('/')[2]} {list(sample.call.arrays[0].shape)}"
        try:
            figures = _measure(sample)
        except Exception as error:
            name += f" could not be checked ({_gpus.reason_of(error)})"
            figures = math.nan, math.nan, 0.0, 0.0
        _ledger.add_check(_ledger.Check(sample.replacement.part, name, *figures))


# Both run before the process makes its report, and before JAX closes its devices.
atexit.register(check_samples)
multiprocessing.util.Finalize(None, check_samples, exitpriority=0)
