"""Hands PyTorch tensors to the library, on the current stream and with PyTorch's allocator."""

import ctypes
import threading
from collections.abc import Hashable, Mapping, Sequence

import torch
from torch import Tensor

from attnjit._library import DLTensor
from attnjit._runtime import Call

_DEVICE_TYPE = 10 if torch.version.hip else 2  # kDLROCM, kDLCUDA
_DTYPES = {
    torch.float16: (2, 16),
    torch.bfloat16: (4, 16),
    torch.float32: (2, 32),
    torch.bool: (6, 8),
}
_MAX_LAYOUTS = 1024

# The public torch.cuda.current_stream builds a Python object, at many times the cost.
_current_stream = getattr(
    torch._C, "_cuda_getCurrentRawStream", lambda i: torch.cuda.current_stream(i).cuda_stream
)


class _Layouts(threading.local):
    """Calls by their tensors' layouts: a model repeats a few, and only the addresses change."""

    def __init__(self) -> None:
        self.calls: dict[Hashable, tuple[Call, list[DLTensor]]] = {}


_layouts = _Layouts()


def _describe(name: str, tensor: Tensor, device: torch.device) -> DLTensor:
    if tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device}, but q is on {device}")
    code, bits = _DTYPES[tensor.dtype]
    sizes = ctypes.c_int64 * tensor.ndim
    return DLTensor(
        data=tensor.data_ptr(),
        device_type=_DEVICE_TYPE,
        device_id=device.index,
        ndim=tensor.ndim,
        dtype_code=code,
        dtype_bits=bits,
        dtype_lanes=1,
        shape=sizes(*tensor.shape),
        strides=sizes(*tensor.stride()),
    )


def _new_call(
    tensors: Mapping[str, Tensor], scale: float, precision: str
) -> tuple[Call, list[DLTensor]]:
    for name, tensor in tensors.items():
        if tensor.dtype not in _DTYPES:
            raise TypeError(f"{name} is {tensor.dtype}; use float16, bfloat16 or float32")
    device = tensors["q"].device
    views = {name: _describe(name, tensor, device) for name, tensor in tensors.items()}
    return Call(views, scale, precision), list(views.values())


def launch(
    names: tuple[str, ...],
    tensors: Sequence[Tensor | None],
    scale: float,
    precision: str,
    load_only: bool = False,
) -> None:
    """Runs the call whose fields `names` hold `tensors`, q first, or only loads its kernels."""
    key: list[Hashable] = [names, scale, precision]
    addresses = []
    for tensor in tensors:
        if tensor is None:
            key.append(None)
        else:
            address = tensor.data_ptr()
            addresses.append(address)
            key += tensor.shape, tensor.stride(), tensor.dtype, tensor.get_device(), address & 15
    calls = _layouts.calls
    layout = tuple(key)
    entry = calls.get(layout)
    if entry is None:
        if len(calls) >= _MAX_LAYOUTS:
            calls.clear()
        present = {n: t for n, t in zip(names, tensors, strict=True) if t is not None}
        entry = calls[layout] = _new_call(present, scale, precision)

    call, views = entry
    for index, address in enumerate(addresses):
        views[index].data = address
    if load_only:
        call.prepare()
        return
    q = tensors[0]
    assert q is not None
    workspace = q.new_empty(call.workspace_bytes, dtype=torch.uint8)
    call.run(workspace.data_ptr(), call.workspace_bytes, _current_stream(q.get_device()))
