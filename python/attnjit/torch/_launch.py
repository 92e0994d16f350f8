"""Hands PyTorch tensors to any operation, on the current stream and with PyTorch's allocator.

A model repeats a few layouts, so each call is built once and then only given new addresses. A small
call's speed is that of this file, which therefore prefers PyTorch's private functions.
"""

import ctypes
import functools
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from attnjit._library import DataType, DeviceStruct, DLTensor, ProductStruct
from attnjit._runtime import Call, Scalars
from attnjit._schemas import SCHEMAS
from attnjit.torch import _products

Prepared = TypeVar("Prepared")

_DEVICE_TYPE = 10 if torch.version.hip else 2  # kDLROCM, kDLCUDA
_DTYPES = {
    torch.float16: (2, 16),
    torch.bfloat16: (4, 16),
    torch.float32: (2, 32),
    torch.bool: (6, 8),
    torch.uint8: (1, 8),
    torch.int32: (0, 32),
}
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_MAX_LAYOUTS = 1024
_PARTS_ALIGNMENT = 128  # of the workspace of a call in parts
_SMALL_PRODUCTS = 128 * 400**3  # up to which calling a BLAS takes longer than the products do
_VIEW_WORDS = ctypes.sizeof(DLTensor) // 8  # the first is the address


def _private(name: str, otherwise: Callable[..., Any] = lambda: True) -> Any:
    """A function of torch._C. A question that has no public form gets the safe answer, yes."""
    try:
        return functools.reduce(getattr, name.split("."), torch._C)
    except AttributeError:
        return otherwise


_current_device = _private("_cuda_getDevice", torch.cuda.current_device)
_current_stream = _private(
    "_cuda_getCurrentRawStream", lambda device: torch.cuda.current_stream(device).cuda_stream
)
_allocate = _private(
    "_cuda_cudaCachingAllocator_raw_alloc",
    lambda size, stream: torch.cuda.caching_allocator_alloc(size, stream=stream),
)
_free = _private("_cuda_cudaCachingAllocator_raw_delete", torch.cuda.caching_allocator_delete)
_empty = _private(
    "_dynamo.guards._empty_strided_cuda",
    lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device="cuda"),
)
_is_tracing = _private("_is_tracing", torch.jit.is_tracing)
_in_dispatch_mode = _private("_len_torch_dispatch_stack")
_in_function_mode = _private("_is_torch_function_mode_enabled")
_in_transform = _private("_are_functorch_transforms_active")
may_autocast = _private("_is_any_autocast_enabled")


def dtype_of(dlpack: DataType) -> torch.dtype:
    return next(dtype for dtype, known in _DTYPES.items() if known == (dlpack.code, dlpack.bits))


def device_of(tensor: Tensor) -> DeviceStruct:
    return DeviceStruct(_DEVICE_TYPE, tensor.get_device())


def describe(name: str, tensor: Tensor) -> DLTensor:
    if tensor.dtype not in _DTYPES:
        raise TypeError(
            f"{name} is {tensor.dtype}; use float16, bfloat16 or float32, or int32 for indices"
        )
    code, bits = _DTYPES[tensor.dtype]
    sizes = ctypes.c_int64 * tensor.ndim
    return DLTensor(
        device_type=_DEVICE_TYPE,
        device_id=tensor.get_device(),
        ndim=tensor.ndim,
        dtype_code=code,
        dtype_bits=bits,
        dtype_lanes=1,
        shape=sizes(*tensor.shape),
        strides=sizes(*tensor.stride()),
    )


class _Product:
    """One that the library leaves to PyTorch's BLAS."""

    def __init__(self, p: ProductStruct) -> None:
        self.dtype = dtype_of(p.dtype)
        size = self.dtype.itemsize
        self._a = (p.matrices, p.m, p.k), (p.m * p.k, p.k, 1), p.a // size
        self._b = (p.matrices, p.k, p.n), (p.n * p.k, 1, p.k), p.b // size
        self._c = (p.matrices, p.m, p.n), (p.m * p.n, p.n, 1), p.c // size

    def run(self, memory: Tensor, start: int) -> None:
        """The workspace begins `start` bytes into `memory`."""
        memory, start = memory.view(self.dtype), start // self.dtype.itemsize
        a, b, c = (
            memory.as_strided(shape, strides, start + offset)
            for shape, strides, offset in (self._a, self._b, self._c)
        )
        torch.bmm(a, b, out=c)


class Entry:
    """The call for one layout. `blas` says who computes its plain products, if that is settled."""

    result: tuple[tuple[int, ...], tuple[int, ...], torch.dtype]  # only for try_eager

    def __init__(
        self,
        operation: str,
        tensors: Mapping[str, Tensor | None],
        scalars: Scalars,
        precision: str,
        blas: bool | None = None,
    ) -> None:
        present = {name: tensor for name, tensor in tensors.items() if tensor is not None}
        first_name, first = next(iter(present.items()))
        for name, t in present.items():
            if t.device != first.device:
                raise ValueError(f"{name} is on {t.device}, but {first_name} is on {first.device}")
        views = (DLTensor * len(present))(*(describe(*item) for item in present.items()))
        self.words: Any = (ctypes.c_uint64 * (len(present) * _VIEW_WORDS)).from_buffer(views)
        named = dict(zip(present, views, strict=True))
        self.call = Call(operation, named, scalars, precision, own_blas=True)
        if (products := list(self.call.products)) and blas is None:
            usual = _products.size_of(products) > _SMALL_PRODUCTS
            trial = functools.partial(_trial_call, operation, present, scalars, precision)
            place = first.device, device_of(first)
            blas = _products.blas_serves(operation, products, usual, trial, *place)
        if products and not blas:
            self.call = Call(operation, named, scalars, precision)
        self.products = [_Product(product) for product in self.call.products]
        self.device = first.get_device()

    def run(self, addresses: list[int]) -> None:
        """The entry's device must be the current one."""
        self.words[::_VIEW_WORDS] = addresses
        size = self.call.workspace_bytes
        stream = _current_stream(self.device)
        if self.products:
            return self._run_in_parts(size, stream)
        # The allocator hands freed memory only to later work on the same stream.
        workspace = _allocate(size or 1, stream)
        try:
            self.call.run(workspace, size, stream)
        finally:
            _free(workspace)

    def run_on_its_device(self, addresses: list[int]) -> None:
        if self.device == _current_device():
            return self.run(addresses)
        with torch.cuda.device(self.device):
            self.run(addresses)

    def _run_in_parts(self, size: int, stream: int) -> None:
        memory = _empty((size + _PARTS_ALIGNMENT,), (1,), torch.uint8)
        start = -memory.data_ptr() % _PARTS_ALIGNMENT
        workspace = memory.data_ptr() + start
        for part, product in enumerate(self.products):
            self.call.run_part(part, workspace, stream)
            product.run(memory, start)
        self.call.run_part(len(self.products), workspace, stream)


def _trial_call(
    operation: str, tensors: Mapping[str, Tensor], scalars: Scalars, precision: str, blas: bool
) -> Callable[[], None]:
    """The call with its kernels loaded, on outputs of its own, since it may work in place."""
    written = {spec.name for spec in SCHEMAS[operation].tensors if spec.is_written}
    own = {name: torch.empty_like(t) if name in written else t for name, t in tensors.items()}
    entry = Entry(operation, own, scalars, precision, blas)
    entry.words[::_VIEW_WORDS] = [tensor.data_ptr() for tensor in own.values()]
    entry.call.load()
    return lambda: entry.run_on_its_device([tensor.data_ptr() for tensor in own.values()])


class _Layouts(threading.local):
    def __init__(self) -> None:
        self.entries: dict[Hashable, Any] = {}

    def add(self, layout: Hashable, entry: Prepared) -> Prepared:
        if len(self.entries) >= _MAX_LAYOUTS:
            self.entries.clear()
        self.entries[layout] = entry
        return entry


layouts = _Layouts()


def launch(
    operation: str,
    names: tuple[str, ...],
    tensors: Sequence[Tensor | None],
    scalars: Scalars,
    precision: str,
    load_only: bool = False,
) -> None:
    """Runs the operation on the tensors of these names, or only loads its kernels."""
    key: list[Hashable] = [operation, names, scalars, precision]
    addresses = []
    for tensor in tensors:
        if tensor is None:
            key.append(None)
        else:
            addresses.append(tensor.data_ptr())
            key += tensor.shape, tensor.stride(), tensor.dtype, tensor.get_device()
    layout = tuple(key)
    entry = layouts.entries.get(layout)
    if entry is None:
        named = dict(zip(names, tensors, strict=True))
        entry = layouts.add(layout, Entry(operation, named, scalars, precision))
    if load_only:
        entry.words[::_VIEW_WORDS] = addresses
        entry.call.prepare()
    else:
        entry.run_on_its_device(addresses)


def empty(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """On the current device."""
    tensor: Tensor = _empty(shape, strides, dtype)
    return tensor


def is_current(device: int) -> bool:
    return bool(device == _current_device())


def is_eager() -> bool:
    """Whether no tracer, mode or transform has to see an operator."""
    return not (
        torch.compiler.is_dynamo_compiling()
        or _in_dispatch_mode()
        or _in_function_mode()
        or _in_transform()
        or _is_tracing()
    )


def are_plain(*tensors: Tensor | None) -> bool:
    return all(tensor is None or type(tensor) in _PLAIN_TYPES for tensor in tensors)


def are_unwatched(values: Iterable[object]) -> bool:
    """Whether neither autograd nor a subclass has to see an operator on the tensors among these."""
    recording = torch.is_grad_enabled()
    for value in values:
        if isinstance(value, Tensor) and (
            type(value) not in _PLAIN_TYPES or (recording and value.requires_grad)
        ):
            return False
    return True


def try_eager(
    make_entry: Callable[..., Entry | None], inputs: Sequence[Tensor | None], *options: Hashable
) -> Tensor | None:
    """Runs a call without the dispatcher, whose round trip costs more than the launches.

    For each new layout, `make_entry(*inputs, *options)` gives the call on these inputs and then one
    result, or None to refuse. Returns None also if autograd, a tracer, a mode, a transform or a
    tensor subclass has to see the operator, or if the device is not current.
    """
    if not is_eager():
        return None
    recording = torch.is_grad_enabled()
    key: list[Hashable] = [make_entry, options]
    addresses = []
    for tensor in inputs:
        if tensor is None:
            key.append(None)
        elif type(tensor) not in _PLAIN_TYPES or (recording and tensor.requires_grad):
            return None
        else:
            addresses.append(tensor.data_ptr())
            key += tensor.shape, tensor.stride(), tensor.dtype, tensor.get_device()
    layout = tuple(key)
    entry = layouts.entries.get(layout)
    if entry is None:
        entry = make_entry(*inputs, *options)
        if entry is None:
            return None
        layouts.add(layout, entry)
    if entry.device != _current_device():
        return None
    out: Tensor = _empty(*entry.result)
    addresses.append(out.data_ptr())
    entry.run(addresses)
    return out
