"""Hands PyTorch tensors to the library, on the current stream and with PyTorch's allocator.

A model repeats a few layouts, so each call is built once and then only given new addresses. A small
call's speed is that of this file, which therefore uses PyTorch's C functions where it can.
"""

import ctypes
import threading
from collections.abc import Hashable, Sequence
from typing import Any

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
_VIEW_WORDS = ctypes.sizeof(DLTensor) // 8  # the first is the address

_C = torch._C


def _describe(name: str, tensor: Tensor, device: torch.device) -> DLTensor:
    if tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device}, but q is on {device}")
    if tensor.dtype not in _DTYPES:
        raise TypeError(f"{name} is {tensor.dtype}; use float16, bfloat16 or float32")
    code, bits = _DTYPES[tensor.dtype]
    sizes = ctypes.c_int64 * tensor.ndim
    return DLTensor(
        device_type=_DEVICE_TYPE,
        device_id=device.index,
        ndim=tensor.ndim,
        dtype_code=code,
        dtype_bits=bits,
        dtype_lanes=1,
        shape=sizes(*tensor.shape),
        strides=sizes(*tensor.stride()),
    )


class _Entry:
    """The call for one layout."""

    result: tuple[tuple[int, ...], tuple[int, ...], torch.dtype]  # only of an eager forward pass

    def __init__(
        self, names: Sequence[str], tensors: Sequence[Tensor | None], scale: float, precision: str
    ) -> None:
        present = {name: t for name, t in zip(names, tensors, strict=False) if t is not None}
        device = present["q"].device
        views = (DLTensor * len(present))(*(_describe(*item, device) for item in present.items()))
        self.words: Any = (ctypes.c_uint64 * (len(present) * _VIEW_WORDS)).from_buffer(views)
        self.call = Call(dict(zip(present, views, strict=True)), scale, precision)
        self.device = device.index

    def run(self, addresses: list[int]) -> None:
        """The entry's device must be the current one."""
        self.words[::_VIEW_WORDS] = addresses
        size = self.call.workspace_bytes
        stream = _C._cuda_getCurrentRawStream(self.device)
        # The allocator hands freed memory only to later work on the same stream.
        workspace = _C._cuda_cudaCachingAllocator_raw_alloc(size or 1, stream)
        try:
            self.call.run(workspace, size, stream)
        finally:
            _C._cuda_cudaCachingAllocator_raw_delete(workspace)

    def prepare(self, addresses: list[int]) -> None:
        self.words[::_VIEW_WORDS] = addresses
        self.call.prepare()


class _Layouts(threading.local):
    def __init__(self) -> None:
        self.entries: dict[Hashable, _Entry] = {}

    def add(self, layout: Hashable, entry: _Entry) -> _Entry:
        if len(self.entries) >= _MAX_LAYOUTS:
            self.entries.clear()
        self.entries[layout] = entry
        return entry


_layouts = _Layouts()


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
            addresses.append(tensor.data_ptr())
            key += tensor.shape, tensor.stride(), tensor.dtype, tensor.get_device()
    layout = tuple(key)
    entry = _layouts.entries.get(layout)
    if entry is None:
        entry = _layouts.add(layout, _Entry(names, tensors, scale, precision))
    if load_only:
        entry.prepare(addresses)
    elif entry.device == _C._cuda_getDevice():
        entry.run(addresses)
    else:
        with torch.cuda.device(entry.device):
            entry.run(addresses)


def _eager_entry(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    gate: Tensor | None,
    scale: float,
    precision: str,
    heads_inside: bool,
) -> _Entry | None:
    if min(q.ndim, k.ndim, v.ndim) < 3 or k.numel() == 0:
        return None
    order = torch.contiguous_format if heads_inside else torch.preserve_format
    out = result = torch.empty_like(q, memory_format=order)
    if heads_inside:
        q, k, v, out = (tensor.transpose(-2, -3) for tensor in (q, k, v, out))
    if needs_broadcast(q, k, v, gate):
        return None
    entry = _Entry(FORWARD_TENSORS, (q, k, v, bias, mask, gate, out), scale, precision)
    entry.result = tuple(result.shape), result.stride(), result.dtype
    return entry


def try_eager_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    gate: Tensor | None,
    scale: float,
    precision: str,
    heads_inside: bool = False,
) -> Tensor | None:
    """Runs a forward pass without the dispatcher, whose round trip costs more than the launches.

    With `heads_inside`, q, k, v and the result are `[..., length, heads, dim]`, and the result is
    contiguous. Returns None if autograd, a tracer, a mode, a transform or a tensor subclass has to
    see the operator, if the call is empty or broadcasts q, k or v, or if its device is not current.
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
    key: list[Hashable] = [scale, precision, heads_inside]
    addresses = []
    for tensor in (q, k, v, bias, mask, gate):
        if tensor is None:
            key.append(None)
        elif type(tensor) not in _PLAIN_TYPES or (recording and tensor.requires_grad):
            return None
        else:
            addresses.append(tensor.data_ptr())
            key += tensor.shape, tensor.stride(), tensor.dtype, tensor.get_device()
    layout = tuple(key)
    entry = _layouts.entries.get(layout)
    if entry is None:
        entry = _eager_entry(q, k, v, bias, mask, gate, scale, precision, heads_inside)
        if entry is None:
            return None
        _layouts.add(layout, entry)
    if entry.device != _C._cuda_getDevice():
        return None
    out: Tensor = _C._dynamo.guards._empty_strided_cuda(*entry.result)
    addresses.append(out.data_ptr())
    entry.run(addresses)
    return out


def needs_broadcast(q: Tensor, k: Tensor, v: Tensor, gate: Tensor | None) -> bool:
    return (
        q.ndim < 3
        or q.shape[:-2] != k.shape[:-2]
        or k.shape != v.shape
        or (gate is not None and gate.shape != q.shape)
    )
