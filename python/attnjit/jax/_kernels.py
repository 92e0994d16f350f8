"""Asks the library about a call while it is traced, and writes the custom call that runs it."""

import ctypes
import dataclasses
import functools
from collections.abc import Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from attnjit import _library, _runtime
from attnjit._library import DLTensor, Error
from attnjit.jax import _gpus
from attnjit.jax._calls import Array, Call

Shape: TypeAlias = jax.ShapeDtypeStruct

_TYPE_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "bool": 6}  # DLPack's
_ANY_TARGET = b"gfx942"  # for a question in a process that has no GPU


@dataclasses.dataclass(frozen=True)
class Plan:
    results: tuple[Shape, ...]
    workspace_bytes: int


def shapes_of(arrays: Sequence[Array]) -> tuple[Shape, ...]:
    return tuple(Shape(array.shape, array.dtype) for array in arrays)


def _describe(call: Call, name: str, array: Array, device: tuple[int, int]) -> DLTensor:
    dtype, rank = np.dtype(array.dtype), len(array.shape)
    if (code := _TYPE_CODES.get(dtype.name.rstrip("0123456789"))) is None:
        raise Error(f"{name} has the dtype {dtype.name}, which no operation takes", "unsupported")
    if not all(isinstance(extent, int) for extent in array.shape):
        raise Error(f"{name} has the symbolic shape {array.shape}", "unsupported")
    strides, stride = [0] * rank, 1
    for axis in reversed(call.order_of(name, rank)):
        strides[axis], stride = stride, stride * array.shape[axis]
    line = ctypes.c_int64 * rank
    bits = 8 * dtype.itemsize
    return DLTensor(None, *device, rank, code, bits, 1, line(*array.shape), line(*strides))


def _views(call: Call, operands: Sequence[Array], device: tuple[int, int]) -> dict[str, DLTensor]:
    return {n: _describe(call, n, array, device) for n, array in call.named(operands).items()}


def _result(call: Call, name: str, views: dict[str, DLTensor], operands: Sequence[Array]) -> Shape:
    if name.startswith("grad_"):
        return shapes_of([call.named(operands)[name.removeprefix("grad_")]])[0]
    shape = _runtime.Question(call.operation, views, call.scalars, call.precision).output_shape(
        name
    )
    kind = next(kind for kind, code in _TYPE_CODES.items() if code == shape.dtype.code)
    return Shape(tuple(shape.extents[: shape.rank]), jnp.dtype(f"{kind}{shape.dtype.bits}"))


def refusal(call: Call, operands: Sequence[Array]) -> str | None:
    """Why the library would refuse the call, if it would. Compiles nothing."""
    gpus = _gpus.find()
    devices = [(gpus.platform.device_type, n) for n in gpus.ordinals] if gpus else [(0, 0)]
    for device in devices:
        try:
            views = _views(call, operands, device)
        except Error as error:
            return str(error)
        question = _runtime.Question(call.operation, views, call.scalars, call.precision)
        if reason := question.refusal(None if gpus else _ANY_TARGET):
            return reason
    return None


def _plan_on(device: tuple[int, int], call: Call, operands: tuple[Shape, ...]) -> Plan:
    views = _views(call, operands, device)
    results = {name: _result(call, name, views, operands) for name in call.outputs}
    views |= {name: _describe(call, name, result, device) for name, result in results.items()}
    checked = _runtime.Call(call.operation, views, call.scalars, call.precision)
    checked.load()
    return Plan(tuple(results.values()), checked.workspace_bytes)


@functools.lru_cache(maxsize=4096)
def _plan(gpus: _gpus.Gpus, call: Call, operands: tuple[Shape, ...]) -> Plan:
    _gpus.connect(gpus)
    plans = [_plan_on((gpus.platform.device_type, n), call, operands) for n in gpus.ordinals]
    if any(plan.results != plans[0].results for plan in plans):
        message = f"the result of {call.operation} has another size on each kind of GPU here"
        raise Error(message, "unsupported")
    return max(plans, key=lambda plan: plan.workspace_bytes)


_runtime.on_configure.append(_plan.cache_clear)


def plan(call: Call, operands: Sequence[Array]) -> Plan:
    """Loads the kernels on every GPU, or raises attnjit.Error. Then only a device can fail."""
    gpus = _gpus.find()
    assert gpus is not None
    return _plan(gpus, call, shapes_of(operands))


def run(call: Call, operands: Sequence[Array]) -> list[Array]:
    """XLA cancels these transposes against the caller's, or else makes a copy."""
    planned = plan(call, operands)
    tensors = zip((*call.inputs, *call.outputs), (*operands, *planned.results), strict=True)
    orders = {name: call.order_of(name, array.ndim) for name, array in tensors}
    words = [call.operation]
    words += (f"{name}:{''.join(map(str, order))}" for name, order in orders.items())
    words += (f"{name}={value!r}" for name, value in call.scalars)
    words.append(f"precision={_library.precision_code(call.precision)}")

    buffers = [
        Shape([result.shape[axis] for axis in orders[name]], result.dtype)
        for name, result in zip(call.outputs, planned.results, strict=True)
    ]
    workspace = Shape((max(planned.workspace_bytes, 1),), np.uint8)
    stored = (jnp.transpose(array, orders[name]) for name, array in call.named(operands).items())
    *results, _ = jax.ffi.ffi_call(_gpus.TARGET, [*buffers, workspace])(
        *stored, call=" ".join(words)
    )
    return [
        jnp.transpose(result, np.argsort(orders[name]).tolist())
        for name, result in zip(call.outputs, results, strict=True)
    ]
