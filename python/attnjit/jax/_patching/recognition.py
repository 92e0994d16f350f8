"""Checks that a replacement computes what the model's own code does, on random weights.

A pass is kept in the cache, under a digest of the programs that both sides trace to.
"""

import contextlib
import hashlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from attnjit import _library, _models, _runtime
from attnjit.jax import _calls, _gpus
from attnjit.jax._calls import Array, Arrays
from attnjit.jax._patching import alone, probes
from attnjit.jax._patching.replacement import Call, Keep, Replacement

# Factors for the weights and the arguments. Small ones show a norm's epsilon, and large a clamp.
_SIZES = (1.0, 1.0), (0.1, 0.003), (3.0, 100.0)
_SMALL_BOUND = 2e-5
_NOISE = 1e-6  # some ten roundings of float32. What that does to a result is no difference.
_FULL_SIZE_BOUND, _NARROW_BOUND = 5e-3, 3e-2

_passed: set[str] = set()
_failed: dict[str, str] = {}  # never stored, since a lack of memory may be the cause


class Mismatch(Keep):
    """The user is warned of this one."""


def _digest(*texts: object) -> str:
    versions = _library.version(), jax.__version__
    text = re.sub(r"0x[0-9a-f]+", "", repr((versions, texts)))  # the addresses of functions
    return hashlib.sha256(text.encode()).hexdigest()


def _once(key: str, check: Callable[[], None]) -> None:
    if key in _failed:
        raise Mismatch(_failed[key])
    if key in _passed:
        return
    gpus = _gpus.find()
    device = gpus and _library.DeviceStruct(gpus.platform.device_type, gpus.ordinals[0])
    if not (device and _runtime.find_value(device, "JAX layer", key)):
        try:
            check()
        except Mismatch as mismatch:
            _failed[key] = str(mismatch)
            raise
        if device:
            with contextlib.suppress(_library.Error):  # the next process checks again
                _runtime.put_value(device, "JAX layer", key, "passed")
    _passed.add(key)


def _text_of(traced: Any) -> tuple[str, list[bytes]]:
    return str(traced.jaxpr), [np.asarray(constant).tobytes() for constant in traced.jaxpr.consts]


def _steps_of(jaxpr: Any) -> Iterator[object]:
    """What a program does, whatever its lengths are."""
    places = {variable: place for place, variable in enumerate(jaxpr.invars)}
    for step in jaxpr.eqns:
        yield step.primitive.name, [str(result.aval.dtype) for result in step.outvars]
        for name in ("axes", "broadcast_dimensions", "dimension_numbers", "permutation"):
            yield step.params.get(name)
        for operand in step.invars:
            if not isinstance(operand, core.Literal):
                yield places.get(operand)
            elif jnp.issubdtype(operand.aval.dtype, jnp.floating):
                yield np.asarray(operand.val).tolist()
        places |= {result: len(places) + n for n, result in enumerate(step.outvars)}
        for value in step.params.values():
            for inner in value if isinstance(value, tuple) else (value,):
                if isinstance(inner, core.Jaxpr | core.ClosedJaxpr):
                    yield list(_steps_of(getattr(inner, "jaxpr", inner)))


def _on_cpu() -> contextlib.AbstractContextManager[Any]:
    """XLA compiles a small program soonest there. JAX_PLATFORMS may have left it out."""
    try:
        return jax.default_device(jax.local_devices(backend="cpu")[0])
    except RuntimeError:
        return contextlib.nullcontext()


def _compare_small(ours: Any, theirs: Any, weights: Arrays, arrays: list[Array]) -> None:
    random = np.random.default_rng(2)

    def changed(tree: Any, factor: Callable[[Array], Array]) -> Any:
        def change(array: Array) -> Array:
            is_fixed = array.dtype != np.float32 or np.isin(array, (0, 1)).all()  # as a mask is
            return array if is_fixed else (array * factor(array)).astype(np.float32)

        return jax.tree.map(change, tree)

    for of_weights, of_arrays in _SIZES:
        given = (
            changed(weights, lambda _, size=of_weights: size),  # type: ignore[misc]
            changed(arrays, lambda _, size=of_arrays: size),  # type: ignore[misc]
        )
        expected = theirs(*given)
        noisy = changed(given, lambda array: 1 + _NOISE * random.standard_normal(array.shape))
        bound = _SMALL_BOUND + 4 * probes.relative_error(theirs(*noisy), expected)
        if not (error := probes.relative_error(ours(*given), expected)) <= bound:
            raise Mismatch(f"it computes something else: a probe differs by {error:.1e}")


def _check_small(replacement: Replacement, call: Call) -> str:
    """In float32 and plain JAX. Gives a digest of both sides."""
    probe = probes.arguments(replacement, call, small=True)
    arrays = [alone.widened(np.asarray(array)) for array in probe.arrays]
    probe = probe.with_arrays(arrays)
    outline = alone.trace(alone.plain(replacement, probe))
    shapes = {n: jax.ShapeDtypeStruct(w.shape, np.float32) for n, w in outline.weights.items()}
    with _on_cpu(), jax.default_matmul_precision("highest"):
        ours = jax.jit(alone.ours(replacement, probe, outline, plain=True, precision="full"))
        theirs = jax.jit(alone.reference(replacement, probe))
        key = _digest(*(_text_of(side.trace(shapes, arrays)) for side in (ours, theirs)))
        _once(key, lambda: _compare_small(ours, theirs, probes.weights(shapes), arrays))
    return key


def _check_full_size(
    replacement: Replacement, call: Call, outline: alone.Outline, small: str, **defaults: Any
) -> None:
    """With the call's dtypes and the kernels, once for each path through the model's code."""
    theirs = alone.stock(replacement, call, outline)
    steps = list(_steps_of(jax.make_jaxpr(theirs)(outline.weights, call.arrays).jaxpr))

    def compare() -> None:
        probe = probes.arguments(replacement, call, small=False)
        traced = alone.trace(probe)
        given = probes.weights(traced.weights), probe.arrays
        found = jax.jit(alone.ours(replacement, probe, traced, **defaults))(*given)
        error = probes.relative_error(
            found, jax.jit(alone.stock(replacement, probe, traced))(*given)
        )
        is_narrow = probes.has_narrow_floats(call) or defaults["precision"] == "bf16"
        if not error <= (_NARROW_BOUND if is_narrow else _FULL_SIZE_BOUND):
            raise Mismatch(f"it computes something else: at full size it differs by {error:.1e}")

    _once(_digest(small, steps, defaults), compare)


def check(replacement: Replacement, call: Call, outline: alone.Outline) -> None:
    """Raises Keep unless the two agree. `call` has no data."""
    defaults = {"precision": call.precision, "plain": _calls.defaults().plain}
    is_known = replacement.sources and _models.source_objection(*replacement.sources) is None

    def run_probes() -> None:
        small = _check_small(replacement, call)
        if not is_known:
            _check_full_size(replacement, call, outline, small, **defaults)

    _gpus.outside_traces(run_probes)
