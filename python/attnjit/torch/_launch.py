"""Hands PyTorch tensors to the library, on the current stream and with PyTorch's allocator.

A model repeats a few layouts, so each call is built once and then only given new addresses. A small
call's speed is that of this file, which therefore uses PyTorch's C functions where it can.
"""

import ctypes
import threading
from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from attnjit._library import FORWARD_TENSORS, DLTensor
from attnjit._runtime import Call

_DEVICE_TYPE = 10 if torch.version.hip else 2  # kDLROCM, kDLCUDA
_DTYPES = {
    torch.float16: (2, 16),
    torch.bfloat16: (4, 16),
    torch.float32: (2, 32),
    torch.bool: (6, 8),
}
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_MAX_LAYOUTS = 1024

_C = torch._C
Entry = tuple[Call, list[DLTensor]]


class _Layouts(threading.local):
    def __init__(self) -> None:
        self.entries: dict[Hashable, Entry] = {}


_layouts = _Layouts()


def _describe(name: str, tensor: Tensor, device: torch.device) -> DLTensor:
    if tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device}, but q is on {device}")
    if tensor.dtype not in _DTYPES:
        raise TypeError(f"{name} is {tensor.dtype}; use float16, bfloat16 or float32")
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


def _add_entry(
    layout: Hashable,
    names: Sequence[str],
    tensors: Sequence[Tensor | None],
    scale: float,
    precision: str,
) -> Entry:
    present = {name: t for name, t in zip(names, tensors, strict=False) if t is not None}
    views = {name: _describe(name, t, present["q"].device) for name, t in present.items()}
    entries = _layouts.entries
    if len(entries) >= _MAX_LAYOUTS:
        entries.clear()
    entries[layout] = Call(views, scale, precision), list(views.values())
    return entries[layout]


def _run(entry: Entry, addresses: list[int], device: int) -> None:
    if device != _C._cuda_getDevice():
        with torch.cuda.device(device):
            return _run(entry, addresses, device)
    call, views = entry
    for index, address in enumerate(addresses):
        views[index].data = address
    size = call.workspace_bytes
    stream = _C._cuda_getCurrentRawStream(device)
    # The allocator hands freed memory only to later work on the same stream.
    workspace = _C._cuda_cudaCachingAllocator_raw_alloc(size or 1, stream)
    try:
        call.run(workspace, size, stream)
    finally:
        _C._cuda_cudaCachingAllocator_raw_delete(workspace)


def launch(
    names: tuple[str, ...],
    tensors: Sequence[Tensor | None],
    scale: float,
    precision: str,
    load_only: bool = False,
) -> None:
    """Runs the call whose fields `names` hold `tensors`, or only loads its kernels."""
    key: list[Hashable] = [names, scale, precision]
    addresses = []
    for tensor in tensors:
        if tensor is None:
            key.append(None)
        else:
            addresses.append(address := tensor.data_ptr())
            key += tensor.shape, tensor.stride(), tensor.dtype, tensor.get_device(), address & 15
    layout = tuple(key)
    entry = _layouts.entries.get(layout) or _add_entry(layout, names, tensors, scale, precision)
    call, views = entry
    if load_only:
        call.prepare()
    else:
        _run(entry, addresses, views[0].device_id)


def try_eager_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    gate: Tensor | None,
    scale: float,
    precision: str,
) -> Tensor | None:
    """Runs a forward pass without the dispatcher, whose round trip costs more than the launches.

    Returns None if autograd, a tracer, a mode, a transform or a tensor subclass has to see the
    operator, or if the call is empty or broadcasts q, k or v.
    """
    if (
        torch.compiler.is_dynamo_compiling()
        or _C._len_torch_dispatch_stack()
        or _C._is_torch_function_mode_enabled()
        or _C._are_functorch_transforms_active()
        or _C._is_tracing()
    ):
        return None
    recording = _C.is_grad_enabled()
    key: list[Hashable] = [scale, precision]
    addresses = []
    for tensor in (q, k, v, bias, mask, gate):
        if tensor is None:
            key.append(None)
        elif type(tensor) not in _PLAIN_TYPES or (recording and tensor.requires_grad):
            return None
        else:
            addresses.append(address := tensor.data_ptr())
            key += tensor.shape, tensor.stride(), tensor.dtype, tensor.get_device(), address & 15
    layout = tuple(key)
    entry = _layouts.entries.get(layout)
    if entry is None and (needs_broadcast(q, k, v, gate) or k.numel() == 0):
        return None
    out = torch.empty_like(q)
    if entry is None:
        tensors = (q, k, v, bias, mask, gate, out)
        entry = _add_entry(layout, FORWARD_TENSORS, tensors, scale, precision)
    addresses.append(out.data_ptr())
    _run(entry, addresses, q.get_device())
    return out


def needs_broadcast(q: Tensor, k: Tensor, v: Tensor, gate: Tensor | None) -> bool:
    return (
        q.ndim < 3
        or q.shape[:-2] != k.shape[:-2]
        or k.shape != v.shape
        or (gate is not None and gate.shape != q.shape)
    )
