"""What works with no GPU and no PyTorch."""

import ctypes
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import attnjit
from attnjit import _library, _locations

ROOT = Path(__file__).resolve().parents[2]


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


def test_import_needs_no_pytorch_and_touches_no_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ATTNJIT_CACHE_DIR", str(tmp_path / "cache"))
    result = python("import sys; sys.modules['torch'] = None; import attnjit")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert not (tmp_path / "cache").exists()


def test_the_version_is_the_projects():
    assert (
        f"project(attnjit VERSION {attnjit.__version__} " in (ROOT / "CMakeLists.txt").read_text()
    )


def test_structs_have_the_headers_layout(tmp_path):
    flattened = {
        "device_type": "device.device_type",
        "device_id": "device.device_id",
        **{f"dtype_{part}": f"dtype.{part}" for part in ("code", "bits", "lanes")},
    }
    structs = {
        "DLTensor": _library.DLTensor,
        "attnjit_options": _library.OptionsStruct,
        "attnjit_counters": _library.CountersStruct,
        "attnjit_tensor": _library.TensorStruct,
        "attnjit_scalar": _library.ScalarStruct,
        "attnjit_call": _library.CallStruct,
    }
    claims = [f"sizeof({name}) == {ctypes.sizeof(struct)}" for name, struct in structs.items()]
    claims += [
        f"offsetof({name}, {flattened.get(field, field)}) == {getattr(struct, field).offset}"
        for name, struct in structs.items()
        for field, _ in struct._fields_
    ]
    source = tmp_path / "layout.c"
    lines = [f'_Static_assert({claim}, "{claim}");\n' for claim in claims]
    source.write_text("#include <attnjit/attnjit.h>\n" + "".join(lines))
    prefix = os.environ.get("ATTNJIT_TEST_PREFIX") or sys.prefix
    includes = [f"-I{ROOT}/runtime/include", f"-I{prefix}/include"]
    subprocess.run([os.environ.get("CC", "cc"), "-fsyntax-only", *includes, source], check=True)


def test_a_fresh_runtime_has_counted_nothing(tmp_path):
    attnjit.configure(cache_dir=tmp_path, bundles=[tmp_path], on_miss="never")
    assert attnjit.counters() == attnjit.Counters(0, 0, 0, 0, 0, 0, 0, 0, 0.0)


def test_a_bad_miss_policy_is_named(monkeypatch):
    with pytest.raises(ValueError, match="on_miss is 'wait'"):
        attnjit.configure(on_miss="wait")
    monkeypatch.setenv("ATTNJIT_ON_MISS", "sometimes")
    with pytest.raises(attnjit.Error, match="sometimes") as caught:
        attnjit.configure()
    assert pickle.loads(pickle.dumps(caught.value)).status == "invalid_argument"


class HostArray:
    """The least that a DLPack producer is."""

    def __init__(self, *shape):
        self.shape = (ctypes.c_int64 * len(shape))(*shape)
        self.tensor = _library.DLTensor(4096, 1, 0, len(shape), 2, 32, 1, self.shape)

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, stream=None):
        signature = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
        new_capsule = signature(("PyCapsule_New", ctypes.pythonapi))
        return new_capsule(ctypes.addressof(self.tensor), b"dltensor", None)


def test_arrays_that_are_not_on_a_gpu_are_refused(tmp_path):
    attnjit.configure(cache_dir=tmp_path)
    x = HostArray(4, 16, 32)
    with pytest.raises(attnjit.Error, match=r"\bq\b"):
        attnjit.Attention(x, x, x, out=x)
    with pytest.raises(TypeError, match="k is a list"):
        attnjit.Attention(x, [], x, out=x)


def test_patch_says_that_no_model_is_installed():
    hide = "sys.modules.update(openfold3=None, boltz=None, protenix=None)"
    result = python(f"import sys, attnjit; {hide}; attnjit.patch()")
    message = result.stderr.splitlines()[-1]
    assert message.startswith("ImportError: attnjit.patch() needs a working package of ")
    assert " or boltz or " in message and message.endswith(": none is installed")


@pytest.mark.parametrize(
    "library",
    [
        "torch/lib/libhiprtc.so",
        "_rocm_sdk_core/lib/libhiprtc.so.7",
        "nvidia/cu13/lib/libnvrtc.so.13",
        "nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
    ],
)
def test_compilers_in_other_wheels_are_found(tmp_path, monkeypatch, library):
    (tmp_path / "torch/lib").mkdir(parents=True)
    (tmp_path / library).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / library).touch()
    monkeypatch.setattr(sys, "path", ["", str(tmp_path / "absent"), str(tmp_path)])
    assert _locations.toolchain_folders() == [str((tmp_path / library).parent)]


def test_the_module_runs_the_program_and_passes_on_its_exit_status():
    def run(argument):
        command = [sys.executable, "-m", "attnjit", argument]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert attnjit.__version__ in run("--version").stdout
    assert run("--no-such-option").returncode == 2
