"""This process's GPUs, and the handler's registration with their XLA."""

import concurrent.futures
import ctypes
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from attnjit import _library, _runtime

Result = TypeVar("Result")

TARGET = "attnjit"  # of the custom calls


@dataclasses.dataclass(frozen=True)
class Platform:
    backend: str
    """JAX's name for it."""
    registry: str
    """The name under which its plugin takes handlers."""
    device_type: int
    """DLPack's."""


PLATFORMS = Platform("rocm", "ROCM", 10), Platform("cuda", "CUDA", 2)


@dataclasses.dataclass(frozen=True)
class Gpus:
    platform: Platform
    devices: tuple[Any, ...]
    ordinals: tuple[int, ...]
    """The driver's numbers for them."""


def find() -> Gpus | None:
    """All of them, since a program is traced before JAX says where it will run."""
    for platform in PLATFORMS:
        try:
            devices = tuple(jax.local_devices(backend=platform.backend))
        except RuntimeError:
            continue
        return Gpus(platform, devices, tuple(device.local_hardware_id for device in devices))
    return None


def outside_traces(work: Callable[[], Result]) -> Result:
    """Runs on a thread of its own, to which no context of JAX's or Haiku's applies."""
    with concurrent.futures.ThreadPoolExecutor(1, "attnjit") as pool:
        return pool.submit(work).result()


def _handler(platform: Platform) -> ctypes.c_void_p:
    """Also has the handlers use the present runtime."""
    handler = ctypes.c_void_p()
    _library.check(_library.xla_handler(_runtime._runtime(), platform.device_type, handler))
    return handler


def _call_nothing(device: Any) -> None:
    call = jax.ffi.ffi_call(TARGET, jax.ShapeDtypeStruct((1,), np.uint8))
    with jax.default_device(device):
        call(call="").block_until_ready()


@functools.cache
def _obstacle(gpus: Gpus) -> str | None:
    def follow_runtime() -> None:
        _handler(gpus.platform)

    capsule = jax.ffi.pycapsule(_handler(gpus.platform))
    _runtime.on_configure.append(follow_runtime)
    try:
        jax.ffi.register_ffi_target(TARGET, capsule, platform=gpus.platform.registry)
        # A plugin may drop a handler in silence, and the job's own compile would then fail.
        outside_traces(lambda: _call_nothing(gpus.devices[0]))
    except jax.errors.JaxRuntimeError as error:
        if is_device_error(error):
            raise
        return f"JAX {jax.__version__} does not take attnjit's handler: {reason_of(error)}"
    return None


def connect(gpus: Gpus) -> None:
    """Raises attnjit.Error unless XLA can call the library."""
    if obstacle := _obstacle(gpus):
        raise _library.Error(obstacle, "unsupported")


def is_device_error(error: Exception) -> bool:
    """A lack of memory is none, since it leaves the device as it was."""
    if isinstance(error, _library.Error):
        return error.status == "device_error"
    message = str(error).lower().replace("_", "")
    return (
        isinstance(error, jax.errors.JaxRuntimeError)
        and any(word in message for word in ("cudaerror", "hiperror", "rocmerror"))
        and "outofmemory" not in message.replace(" ", "")
    )


def reason_of(error: Exception) -> str:
    """One line."""
    if isinstance(error, _library.Error):
        return error.reason
    return f"{type(error).__name__}: " + str(error).strip().partition("\n")[0]
