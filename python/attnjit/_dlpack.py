"""Attention on the arrays of any library that speaks DLPack."""

import ctypes
import math
from typing import Any, Protocol

from attnjit._library import DLTensor, Precision
from attnjit._runtime import Call

_CUDA, _ROCM = 2, 10

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Array(Protocol):
    def __dlpack__(self, *, stream: Any = ...) -> Any: ...
    def __dlpack_device__(self) -> tuple[Any, int]: ...


def _borrow(name: str, array: Array, stream: int) -> tuple[object, DLTensor]:
    """Returns the array's capsule, which owns the memory, and the tensor inside it."""
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"{name} is a {type(array).__name__}, which does not support DLPack")
    # The producer orders its own work before the stream. DLPack calls CUDA's default stream 1.
    streams = {_CUDA: stream or 1, _ROCM: stream}
    capsule = array.__dlpack__(stream=streams.get(array.__dlpack_device__()[0]))
    return capsule, DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))


def _is_contiguous(tensor: DLTensor) -> bool:
    shape = tensor.shape[: tensor.ndim]
    return not tensor.strides or all(
        size == 1 or tensor.strides[axis] == math.prod(shape[axis + 1 :])
        for axis, size in enumerate(shape)
    )


class Attention:
    """One call of `out = softmax(scale * q k^T + bias + mask) v * sigmoid(gate)` on GPU arrays.

    The arguments are the fields of attnjit_attention in attnjit/attnjit.h, and `stream` is the
    address of a HIP or CUDA stream. The caller allocates the outputs and the workspace, and keeps
    them alive until the stream has run the call.
    """

    def __init__(
        self,
        q: Array,
        k: Array,
        v: Array,
        bias: Array | None = None,
        mask: Array | None = None,
        *,
        out: Array,
        gate: Array | None = None,
        lse: Array | None = None,
        stats: Array | None = None,
        grad_out: Array | None = None,
        grad_q: Array | None = None,
        grad_k: Array | None = None,
        grad_v: Array | None = None,
        grad_bias: Array | None = None,
        grad_gate: Array | None = None,
        scale: float | None = None,
        precision: Precision = "full",
        stream: int = 0,
    ) -> None:
        if scale == 0:
            raise ValueError("scale is 0; leave it out for 1 / sqrt(dim)")
        arrays = dict(q=q, k=k, v=v, bias=bias, mask=mask, gate=gate, out=out, lse=lse, stats=stats)
        arrays |= dict(grad_out=grad_out, grad_q=grad_q, grad_k=grad_k, grad_v=grad_v)
        arrays |= dict(grad_bias=grad_bias, grad_gate=grad_gate)
        self._stream = stream
        self._borrowed = {
            name: _borrow(name, array, stream)
            for name, array in arrays.items()
            if array is not None
        }
        tensors = {name: tensor for name, (_, tensor) in self._borrowed.items()}
        self._call = Call("attention", tensors, (("scale", scale or 0.0),), precision)

    @property
    def workspace_bytes(self) -> int:
        """The size of the scratch array that `run` needs."""
        return self._call.workspace_bytes

    def prepare(self) -> None:
        """Loads the call's kernels, compiling them if the miss policy allows."""
        self._call.prepare()

    def run(self, workspace: Array) -> None:
        """Enqueues the call. `workspace` is a contiguous array on q's device."""
        _capsule, tensor = _borrow("workspace", workspace, self._stream)
        _, q = self._borrowed["q"]
        if (tensor.device_type, tensor.device_id) != (q.device_type, q.device_id):
            raise ValueError("workspace is not on the device of q")
        if not _is_contiguous(tensor):
            raise ValueError("workspace is not contiguous")
        size = math.prod(tensor.shape[: tensor.ndim]) * tensor.dtype_bits * tensor.dtype_lanes // 8
        self._call.run((tensor.data or 0) + tensor.byte_offset, size, self._stream)
