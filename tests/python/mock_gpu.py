"""Makes PyTorch's CPU tensors pass for those of a GPU, which the mock drivers then serve."""

import contextlib
import ctypes
import dataclasses
import importlib
import os
import shutil
import struct
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from attnjit.torch import _attention, _launch

MOCKS = os.environ.get("ATTNJIT_TEST_MOCKS")
PARAMETER_BYTES = 1280  # templates::kMaxParameterBytes

# Those that make the launch path fast, and that PyTorch for the CPU has too.
QUESTIONS = [
    "_is_tracing",
    "_len_torch_dispatch_stack",
    "_is_torch_function_mode_enabled",
    "_are_functorch_transforms_active",
    "_is_any_autocast_enabled",
]


class _Launch(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.c_char_p),
        ("code", ctypes.c_char_p),
        ("parameter", ctypes.c_void_p),
        ("stream", ctypes.c_void_p),
        ("device", ctypes.c_int),
        ("shape", ctypes.c_uint * 4),
    )


@dataclasses.dataclass
class Launch:
    kernel: str
    parameter: bytes = dataclasses.field(repr=False)
    stream: int
    device: int

    def holds(self, address):
        return address in struct.unpack(f"{PARAMETER_BYTES // 8}Q", self.parameter)


def install(folder):
    """Loads the mock drivers, as PyTorch would have loaded the real ones."""
    shutil.copytree(MOCKS, folder)
    shutil.copy(folder / "libhiprtc.so.6", folder / "libnvrtc.so.13.1.7")
    return [ctypes.CDLL(str(folder / name)) for name in ("libamdhip64.so.6", "libcuda.so.1")]


class MockGpu:
    """The parts of torch.cuda that attnjit uses, and a log of what they and the drivers saw."""

    WORKSPACE = 1 << 44

    def __init__(self, drivers):
        self.tensors_device = self.current_device = 0
        self.streams = {0: 0x5000, 1: 0x6000}
        self.launches, self.allocations, self.used = [], [], set()
        self.allocated = False
        self.faults = []
        self._simulate = self._memory = None
        self._observer = ctypes.CFUNCTYPE(None, ctypes.POINTER(_Launch))(self._observe)
        for driver in drivers:
            driver.mock_observe(self._observer)

    def run_kernels(self):
        """From now on the wave simulator runs each launch on the mock HIP driver."""
        library = Path(MOCKS).parent / "tests/simulator/libsimulated_gpu.so"
        self._simulate = ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL).simulate
        self._simulate.restype = ctypes.c_char_p

    def _observe(self, pointer):
        if self._simulate and (fault := self._simulate(pointer)):
            self.faults.append(fault.decode())
        seen = pointer.contents
        parameter = ctypes.string_at(seen.parameter, PARAMETER_BYTES)
        self.launches.append(Launch(seen.kernel.decode(), parameter, seen.stream, seen.device))

    def take_launches(self):
        taken, self.launches = self.launches, []
        return taken

    def _allocate(self, size, stream):
        self.allocations.append((size, stream, self.current_device))
        self.allocated = True
        if self._simulate:
            self._memory = torch.full((size,), 0xFF, dtype=torch.uint8)  # NaN in every format
            self.WORKSPACE = self._memory.data_ptr()
        return self.WORKSPACE

    def _free(self, address):
        assert address == self.WORKSPACE and self.allocated
        self.allocated = False

    @contextlib.contextmanager
    def _device(self, index):
        before, self.current_device = self.current_device, index
        yield
        self.current_device = before

    def private_functions(self):
        return {
            "_cuda_getDevice": lambda: self.current_device,
            "_cuda_getCurrentRawStream": self.streams.__getitem__,
            "_cuda_cudaCachingAllocator_raw_alloc": self._allocate,
            "_cuda_cudaCachingAllocator_raw_delete": self._free,
        }

    def _public_functions(self):
        return {
            "current_device": lambda: self.current_device,
            "current_stream": lambda device: SimpleNamespace(cuda_stream=self.streams[device]),
            "caching_allocator_alloc": lambda size, *, stream: self._allocate(size, stream),
            "caching_allocator_delete": self._free,
        }

    def _noting(self, name, function):
        def noted(*positional, **named):
            self.used.add(name)
            return function(*positional, **named)

        return noted

    def stand_in(self, monkeypatch, platform, private):
        """`private` is "all", "no-cuda" or "none": which private functions PyTorch has."""
        empty_strided = torch.empty_strided

        def empty(shape, strides, dtype):
            return empty_strided(shape, strides, dtype=dtype)

        def public_empty(*positional, device=None, **named):
            return empty_strided(*positional, device="cpu" if device == "cuda" else device, **named)

        monkeypatch.setattr(_attention, "on_gpu", lambda tensor: True)
        monkeypatch.setattr(torch.Tensor, "get_device", lambda _: self.tensors_device, False)
        monkeypatch.setattr(torch.cuda, "device", self._device)
        if private != "all":
            monkeypatch.setattr(torch, "empty_strided", public_empty)
            for name, function in self._public_functions().items():
                monkeypatch.setattr(torch.cuda, name, self._noting(name, function))

        # The launch path looks these up once, and PyTorch itself needs them as they were.
        with pytest.MonkeyPatch.context() as briefly:
            briefly.setattr(torch.version, "hip", "6.4.1" if platform == "hip" else None)
            if private == "all":
                briefly.setattr(torch._C._dynamo.guards, "_empty_strided_cuda", empty, False)
                for name, function in self.private_functions().items():
                    briefly.setattr(torch._C, name, self._noting(name, function), False)
            else:
                briefly.delattr(torch._C._dynamo.guards, "_empty_strided_cuda", False)
                for name in [*self.private_functions(), *(QUESTIONS if private == "none" else [])]:
                    briefly.delattr(torch._C, name, False)
            importlib.reload(_launch)
