"""The runtime that the whole process shares, and calls on it."""

import ctypes
import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Literal

from attnjit import _library
from attnjit._library import DLTensor, ScalarStruct, TensorStruct, check
from attnjit._locations import toolchain_folders

StrPath = str | os.PathLike[str]
Scalars = tuple[tuple[str, float], ...]

_POLICIES = {None: 0, "background": 1, "block": 2, "never": 3}

# The runtime in use is the last one. None is ever destroyed: a stream or a captured graph may still
# use its kernels. Threads that race to the first call create one each, which is harmless.
_runtimes: list[ctypes.c_void_p] = []

_tunes = False  # whether the one in use does

on_configure: list[Callable[[], None]] = []


def configure(
    *,
    cache_dir: StrPath | None = None,
    bundles: StrPath | Iterable[StrPath] | None = None,
    on_miss: Literal["background", "block", "never"] | None = None,
) -> None:
    """Starts a fresh runtime, with zeroed counters, for all later calls.

    An argument left out comes from ATTNJIT_CACHE_DIR, ATTNJIT_BUNDLES or ATTNJIT_ON_MISS.
    Kernels that earlier calls loaded stay loaded.
    """
    global _tunes
    if on_miss not in _POLICIES:
        raise ValueError(f"on_miss is {on_miss!r}; it must be 'background', 'block' or 'never'")
    if isinstance(bundles, str | os.PathLike):
        bundles = [bundles]
    options = _library.OptionsStruct(
        struct_size=ctypes.sizeof(_library.OptionsStruct),
        cache_dir=None if cache_dir is None else os.fsencode(cache_dir),
        bundles=None if bundles is None else b":".join(map(os.fsencode, bundles)),
        on_miss=_POLICIES[on_miss],
        toolchain_path=b":".join(map(os.fsencode, toolchain_folders())),
    )
    handle = ctypes.c_void_p()
    check(_library.runtime_create(options, handle))
    _runtimes.append(handle)
    policy = on_miss or os.environ.get("ATTNJIT_ON_MISS")
    _tunes = policy != "never" and int(os.environ.get("ATTNJIT_TUNE") or 1) != 0
    for listener in on_configure:
        listener()


def _runtime() -> ctypes.c_void_p:
    if not _runtimes:
        configure()
    return _runtimes[-1]


def tunes() -> bool:
    """Whether a job may spend time on finding out what is fastest."""
    _runtime()
    return _tunes


@dataclasses.dataclass(frozen=True)
class Counters:
    """What the runtime has done since it started."""

    calls: int
    generic_launches: int
    """Calls that a generic variant served in place of an exact one."""
    memory_hits: int
    store_hits: int
    bundle_hits: int
    compiles: int
    compile_failures: int
    loaded_modules: int
    seconds_waited: float
    """Host time that calls spent waiting for kernels."""
    timed_launches: int = 0
    tiles_improved: int = 0
    """How often tuning has found a faster tile."""
    kernels_tuning: int = 0
    """The kernels whose tuning is going on now."""


def counters() -> Counters:
    """Reads the runtime's counters."""
    return _counters_of(_runtime())


def all_counters() -> list[Counters]:
    """Those of every runtime that the process has had. Creates none."""
    return [_counters_of(runtime) for runtime in _runtimes]


def _counters_of(runtime: ctypes.c_void_p) -> Counters:
    raw = _library.CountersStruct(struct_size=ctypes.sizeof(_library.CountersStruct))
    check(_library.get_counters(runtime, raw))
    return Counters(*(getattr(raw, field.name) for field in dataclasses.fields(Counters)))


def put_value(device: _library.DeviceStruct, name: str, key: str, value: str) -> None:
    """Stores a short text in the cache, for this model of GPU. Bundles carry it."""
    check(_library.put_value(_runtime(), device, name.encode(), key.encode(), value.encode()))


def find_value(device: _library.DeviceStruct, name: str, key: str) -> str | None:
    value = ctypes.create_string_buffer(_library.VALUE_SIZE)
    check(_library.find_value(_runtime(), device, name.encode(), key.encode(), value))
    return value.value.decode(errors="replace") or None


class Question:
    """An attnjit_call that need have no data and no outputs.

    A `target` stands in for the tensors' GPU.
    """

    def __init__(
        self, operation: str, tensors: Mapping[str, DLTensor], scalars: Scalars, precision: str
    ) -> None:
        pointers = [TensorStruct(name.encode(), ctypes.pointer(t)) for name, t in tensors.items()]
        values = [ScalarStruct(name.encode(), value) for name, value in scalars]
        self._struct = _library.CallStruct(
            struct_size=ctypes.sizeof(_library.CallStruct),
            operation=operation.encode(),
            tensors=(TensorStruct * len(pointers))(*pointers),
            tensor_count=len(pointers),
            scalars=(ScalarStruct * len(values))(*values),
            scalar_count=len(values),
            precision=_library.precision_code(precision),
        )
        self._address = ctypes.c_void_p(ctypes.addressof(self._struct))

    def refusal(self, target: bytes | None = None) -> str | None:
        return _library.refusal(_library.supports(self._address, target))

    def output_shape(self, name: str, target: bytes | None = None) -> _library.ShapeStruct:
        shape = _library.ShapeStruct()
        check(_library.output_shape(self._address, target, name.encode(), shape))
        return shape


class Call(Question):
    """A checked attnjit_call. Its tensors' `data` may change between runs.

    With `own_blas`, the caller computes its `products`, each after the part of the same number.
    """

    def __init__(
        self,
        operation: str,
        tensors: Mapping[str, DLTensor],
        scalars: Scalars,
        precision: str,
        own_blas: bool = False,
    ) -> None:
        super().__init__(operation, tensors, scalars, precision)
        size = ctypes.c_size_t()
        if own_blas:
            check(_library.products(self._address, None, 0, size))
        self.products = (_library.ProductStruct * size.value)()
        if self.products:
            check(_library.products(self._address, self.products, size.value, size))
            self._struct.part = 1
        check(_library.workspace_size(_runtime(), self._address, size))
        self.workspace_bytes = size.value

    def prepare(self) -> None:
        check(_library.prepare(_runtime(), self._address))

    def load(self) -> None:
        check(_library.load_call(_runtime(), self._address))

    def run(self, workspace: int, workspace_bytes: int, stream: int) -> None:
        if status := _library.run(_runtimes[-1], self._address, workspace, workspace_bytes, stream):
            check(status)

    def run_part(self, part: int, workspace: int, stream: int) -> None:
        """Counts from 0."""
        self._struct.part = part + 1
        self.run(workspace, self.workspace_bytes, stream)
