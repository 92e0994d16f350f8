"""attnjit/attnjit.h and the DLPack structs that it uses, declared for ctypes."""

import ctypes
from collections.abc import Callable
from ctypes import (
    POINTER,
    Structure,
    c_char_p,
    c_double,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint8,
    c_uint16,
    c_uint64,
    c_void_p,
)
from typing import Literal

from attnjit._locations import NATIVE

Precision = Literal["full", "tf32", "bf16"]

_PRECISIONS = {"full": 0, "bf16": 1, "tf32": 2}
_STATUSES = {
    1: "invalid_argument",
    2: "unsupported",
    3: "not_cached",
    4: "compiler_error",
    5: "device_error",
    6: "storage_error",
}


class Error(RuntimeError):
    """A failure that the library reported. `status` names its kind, such as "not_cached"."""

    def __init__(self, message: str, status: str = "internal_error") -> None:
        super().__init__(message)
        self.status = status

    @property
    def reason(self) -> str:
        """One line. It keeps the command that makes a missing kernel, but not a compiler's log."""
        message = str(self).strip()
        return " ".join(
            (message if self.status == "not_cached" else message.split("\n")[0]).split()
        )


class DLTensor(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("dtype_code", c_uint8),
        ("dtype_bits", c_uint8),
        ("dtype_lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class OptionsStruct(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("cache_dir", c_char_p),
        ("bundles", c_char_p),
        ("on_miss", c_int),
        ("toolchain_path", c_char_p),
    )


class CountersStruct(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("calls", c_uint64),
        ("generic_launches", c_uint64),
        ("memory_hits", c_uint64),
        ("store_hits", c_uint64),
        ("bundle_hits", c_uint64),
        ("compiles", c_uint64),
        ("compile_failures", c_uint64),
        ("loaded_modules", c_uint64),
        ("seconds_waited", c_double),
        ("timed_launches", c_uint64),
        ("tiles_improved", c_uint64),
        ("kernels_tuning", c_uint64),
    )


class TensorStruct(Structure):
    _fields_ = (("name", c_char_p), ("tensor", POINTER(DLTensor)))


class ScalarStruct(Structure):
    _fields_ = (("name", c_char_p), ("value", c_double))


class CallStruct(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("operation", c_char_p),
        ("tensors", POINTER(TensorStruct)),
        ("tensor_count", c_size_t),
        ("scalars", POINTER(ScalarStruct)),
        ("scalar_count", c_size_t),
        ("precision", c_int),
        ("part", c_size_t),
    )


class DataType(Structure):
    _fields_ = (("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16))


class ProductStruct(Structure):
    _fields_ = (
        ("dtype", DataType),
        *((name, c_int64) for name in ("matrices", "m", "n", "k")),
        *((name, c_size_t) for name in ("a", "b", "c")),
    )


class DeviceStruct(ctypes.Structure):
    _fields_ = (("device_type", ctypes.c_int32), ("device_id", ctypes.c_int32))


class ShapeStruct(Structure):
    _fields_ = (("dtype", DataType), ("rank", c_int32), ("extents", c_int64 * 8))


try:
    _library = ctypes.CDLL(str(NATIVE / "lib" / "libattnjit.so"))
except OSError as error:
    raise ImportError(
        f"attnjit cannot load its library: {error}. In a checkout, run `pip install .`, or"
        " `./dev build` and set PYTHONPATH=build/python"
    ) from error
_library.attnjit_version.restype = c_char_p
_library.attnjit_last_error.restype = c_char_p
_library.attnjit_operation_name.restype = c_char_p


def _declare(name: str, *arguments: type) -> Callable[..., int]:
    function = _library[name]
    function.argtypes = arguments
    return function


runtime_create = _declare("attnjit_runtime_create", POINTER(OptionsStruct), POINTER(c_void_p))
get_counters = _declare("attnjit_get_counters", c_void_p, POINTER(CountersStruct))
workspace_size = _declare("attnjit_call_workspace_size", c_void_p, c_void_p, POINTER(c_size_t))
prepare = _declare("attnjit_call_prepare", c_void_p, c_void_p)
load_call = _declare("attnjit_call_load", c_void_p, c_void_p)
run = _declare("attnjit_call_run", c_void_p, c_void_p, c_void_p, c_size_t, c_void_p)
products = _declare("attnjit_call_products", c_void_p, c_void_p, c_size_t, POINTER(c_size_t))
schema = _declare("attnjit_schema", c_char_p, POINTER(c_char_p))
supports = _declare("attnjit_supports", c_void_p, c_char_p)
supports_sizes = _declare("attnjit_supports_sizes", c_char_p, POINTER(ScalarStruct), c_size_t)
output_shape = _declare("attnjit_output_shape", c_void_p, c_char_p, c_char_p, POINTER(ShapeStruct))
put_value = _declare("attnjit_put_value", c_void_p, DeviceStruct, c_char_p, c_char_p, c_char_p)
find_value = _declare("attnjit_find_value", c_void_p, DeviceStruct, c_char_p, c_char_p, c_char_p)
xla_handler = _declare("attnjit_xla_handler", c_void_p, c_int, POINTER(c_void_p))
VALUE_SIZE = 1024


def operation_names() -> list[str]:
    names: list[str] = []
    while name := _library.attnjit_operation_name(c_size_t(len(names))):
        names.append(name.decode())
    return names


def version() -> str:
    return str(_library.attnjit_version().decode())


def check(status: int) -> None:
    """Raises this thread's last error if `status` is a failure."""
    if status:
        message = _library.attnjit_last_error().decode(errors="replace")
        raise Error(message, _STATUSES.get(status, "internal_error"))


def refusal(status: int) -> str | None:
    """The reason for a question's answer of no. A failure of another kind is raised."""
    try:
        check(status)
    except Error as error:
        if error.status not in ("invalid_argument", "unsupported"):
            raise
        return str(error)
    return None


def precision_code(precision: str) -> int:
    if precision not in _PRECISIONS:
        raise ValueError(f"precision is {precision!r}; it must be 'full', 'tf32' or 'bf16'")
    return _PRECISIONS[precision]
