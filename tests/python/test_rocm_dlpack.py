"""Arrays in HIP memory, passed through DLPack with no PyTorch. Small enough for an emulator."""

import ctypes
import math
import os
import random
import struct
from pathlib import Path

import pytest

import attnjit
from attnjit._library import DLTensor

ROWS, HEADS, LENGTH, DIM = 2, 2, 21, 16
TO_DEVICE, TO_HOST = 1, 2


@pytest.fixture(scope="module")
def hip():
    prefix = os.environ.get("ATTNJIT_TEST_PREFIX") or os.environ.get("ROCM_PATH", "/opt/rocm")
    path = next(Path(prefix, "lib").glob("libamdhip64.so*"), None)
    if path is None:
        pytest.skip("needs a HIP runtime")
    library = ctypes.CDLL(str(path))
    if library.hipSetDevice(0) != 0:
        pytest.skip("needs an AMD GPU")
    return library


class RocmArray:
    """A contiguous float16 array on device 0."""

    def __init__(self, hip, shape, values):
        self.hip, self.format = hip, struct.Struct(f"{math.prod(shape)}e")
        self.size, self.data = ctypes.c_size_t(self.format.size), ctypes.c_void_p()
        assert hip.hipMalloc(ctypes.byref(self.data), self.size) == 0
        assert hip.hipMemcpy(self.data, self.format.pack(*values), self.size, TO_DEVICE) == 0
        sizes = (ctypes.c_int64 * len(shape))(*shape)
        self.tensor = DLTensor(self.data, 10, 0, len(shape), 2, 16, 1, sizes)

    def __del__(self):
        self.hip.hipFree(self.data)

    def read(self):
        buffer = ctypes.create_string_buffer(self.format.size)
        assert self.hip.hipMemcpy(buffer, self.data, self.size, TO_HOST) == 0
        return self.format.unpack(buffer)

    def __dlpack_device__(self):
        return 10, 0

    def __dlpack__(self, stream=None):
        assert stream == 0
        signature = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
        new_capsule = signature(("PyCapsule_New", ctypes.pythonapi))
        return new_capsule(ctypes.addressof(self.tensor), b"dltensor", None)


def split(values, size):
    return [values[start : start + size] for start in range(0, len(values), size)]


def dot(left, right):
    return sum(a * b for a, b in zip(left, right, strict=True))


def attend(q, k, v, bias):
    planes = zip(*(split(split(x, DIM), LENGTH) for x in (q, k, v)), strict=True)
    biases = split(split(bias, LENGTH), LENGTH)
    for plane, (queries, keys, values) in enumerate(planes):
        for query, terms in zip(queries, biases[plane % HEADS], strict=True):
            pairs = zip(keys, terms, strict=True)
            weights = [math.exp(dot(query, key) / math.sqrt(DIM) + term) for key, term in pairs]
            yield from (dot(weights, column) / sum(weights) for column in zip(*values, strict=True))


def test_rocm_arrays_give_the_float64_result(hip, tmp_path):
    generator = random.Random(0)

    def normal(*shape):
        return RocmArray(hip, shape, [generator.gauss(0, 1) for _ in range(math.prod(shape))])

    attnjit.configure(cache_dir=tmp_path, on_miss="block")
    q, k, v, out = (normal(ROWS, HEADS, LENGTH, DIM) for _ in range(4))
    bias = normal(HEADS, LENGTH, LENGTH)
    call = attnjit.Attention(q, k, v, bias, out=out)
    with pytest.raises(attnjit.Error, match="workspace"):
        call.run(normal(8))
    workspace = normal(call.workspace_bytes // 2)
    call.run(workspace)

    expected = list(attend(q.read(), k.read(), v.read(), bias.read()))
    assert math.dist(out.read(), expected) <= 6e-4 * math.hypot(*expected)
    assert attnjit.counters().compiles > 0
