"""Makes JAX's CPU devices pass for GPUs, which the real handler and the mock drivers then serve."""

import ctypes
import dataclasses
import os
import shutil
import subprocess
from pathlib import Path

import jax

import attnjit
from attnjit.jax import _gpus, _primitive

HERE = Path(__file__).resolve().parent
BUILD = Path(attnjit.__file__).parents[2]


class _Launch(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.c_char_p),
        ("code", ctypes.c_char_p),
        ("parameter", ctypes.c_void_p),
        ("stream", ctypes.c_void_p),
        ("device", ctypes.c_int),
    )


@dataclasses.dataclass
class Launch:
    kernel: str
    stream: int
    device: int


class MockPlatform:
    """The drivers stay loaded, so a process has one of these."""

    def __init__(self, folder):
        shutil.copytree(BUILD / "mocks", folder / "lib")
        shutil.copy(folder / "lib/libhiprtc.so.6", folder / "lib/libnvrtc.so.13.1.7")
        names = "libamdhip64.so.6", "libcuda.so.1", "libnvrtc.so.13.1.7"
        self.hip, self.cuda, _ = (ctypes.CDLL(str(folder / "lib" / name)) for name in names)
        self.folder, self.cache_dir = folder, folder / "cache"
        attnjit.configure(cache_dir=self.cache_dir)

        command = [os.environ.get("CXX", "c++"), "-std=c++20", "-shared", "-fPIC"]
        command += [f"-I{HERE.parents[1]}", "-isystem", jax.ffi.include_dir()]
        subprocess.run([*command, HERE / "mock_platform.cc", "-o", folder / "xla.so"], check=True)
        self.xla = ctypes.CDLL(str(folder / "xla.so"))
        self.streams = ctypes.addressof(ctypes.c_char.in_dll(self.xla, "streams"))

        self.launches, self.faults, self.simulates = [], [], False
        simulator = BUILD / "tests/simulator/libsimulated_gpu.so"
        self._simulate = ctypes.CDLL(str(simulator), ctypes.RTLD_GLOBAL).simulate
        self._simulate.restype = ctypes.c_char_p
        self._observer = ctypes.CFUNCTYPE(None, ctypes.POINTER(_Launch))(self._observe)
        self.hip.mock_observe(self._observer)
        self.cuda.mock_observe(self._observer)
        _primitive.lower_to_kernels("cpu")

    def _observe(self, pointer):
        if self.simulates and (fault := self._simulate(pointer)):
            self.faults.append(fault.decode())
        seen = pointer.contents
        self.launches.append(Launch(seen.kernel.decode(), seen.stream, seen.device))

    def kernels(self):
        """The names of those launched since the last call."""
        taken, self.launches = self.launches, []
        return [launch.kernel for launch in taken]

    def fail_next_launch(self):
        self.hip.mock_state.restype = ctypes.POINTER(ctypes.c_int)
        self.hip.mock_state()[1] = 1  # fail_launches

    def stand_in(self, monkeypatch, backend="rocm", devices=1):
        """With ROCm they are a gfx942 and a gfx1100, and with CUDA an sm_90 and an sm_70."""
        real = next(platform for platform in _gpus.PLATFORMS if platform.backend == backend)
        platform = dataclasses.replace(real, registry="cpu")
        gpus = _gpus.Gpus(platform, tuple(jax.devices()[:devices]), tuple(range(devices)))
        ctypes.c_void_p.in_dll(self.xla, "real_handler").value = _gpus._handler(real).value
        capsule = jax.ffi.pycapsule(self.xla.mock_handler)
        monkeypatch.setattr(jax.ffi, "pycapsule", lambda _: capsule)
        monkeypatch.setattr(_gpus, "find", lambda: gpus)
