"""Where cuEquivariance cannot run, the hook answers its import with the drop-ins."""

import importlib
import importlib.util
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

import attnjit
from attnjit import _ledger
from attnjit.torch import _attention, cuequivariance

IMPORT = "from cuequivariance_torch.primitives.triangle import triangle_attention"


@pytest.fixture(autouse=True)
def hook(monkeypatch, tmp_path):
    """On ROCm, with only the packages of `tmp_path` to be found."""
    importlib.import_module("attnjit.torch._patching.cuequivariance_import")
    torch.compiler.disable(print)  # imports all that it needs
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    file = Path(attnjit.__file__).parent / "_startup/_attnjit_hook.py"
    spec = importlib.util.spec_from_file_location("_attnjit_hook", file)
    spec.loader.exec_module(importlib.util.module_from_spec(spec))
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.setattr(torch.version, "hip", "6.4.1")
    yield
    for name in [name for name in sys.modules if name.startswith("cuequivariance")]:
        del sys.modules[name]


def imported(statement=IMPORT, by="newfold.layers"):
    namespace = {"__name__": by}
    exec(statement, namespace)
    return namespace


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def arguments():
    return *torch.randn(3, 1, 5, 2, 5, 8), torch.randn(1, 1, 2, 5, 5)


def test_an_unknown_model_gets_the_drop_ins_by_either_name():
    attend, given = imported()["triangle_attention"], arguments()
    assert torch.equal(attend(*given), cuequivariance.triangle_attention(*given))
    assert imported("import cuequivariance_torch as cuet")["cuet"].triangle_attention is attend
    assert _ledger.entries.replaced == {"attention": 1}


def test_an_installed_package_keeps_all_but_its_triangle_functions(tmp_path):
    files = {
        "__init__.py": "from .primitives.triangle import triangle_attention\nLinear = 'its own'",
        "primitives/__init__.py": "",
        "primitives/triangle.py": "triangle_attention = 'its own'",
    }
    write(tmp_path / "cuequivariance_torch", files)
    package = imported("import cuequivariance_torch as cuet")["cuet"]
    assert package.Linear == "its own" and callable(package.triangle_attention)


@pytest.mark.parametrize("reason", ["its kernels run", "no GPU", "kept", "known model"])
def test_the_import_is_left_alone(monkeypatch, tmp_path, reason):
    if reason in ("its kernels run", "no GPU"):
        monkeypatch.setattr(torch.version, "hip", None)
        monkeypatch.setattr(torch.version, "cuda", None if reason == "no GPU" else "12.8")
    if reason == "its kernels run":
        write(tmp_path, {"cuequivariance_ops_torch.py": ""})
    if reason == "kept":
        monkeypatch.setenv("ATTNJIT_KEEP", "trimul")
    with pytest.raises(ModuleNotFoundError, match="cuequivariance_torch"):
        imported(by="boltz.model" if reason == "known model" else "newfold")


def test_a_program_that_only_asks_gets_the_truth():
    assert importlib.util.find_spec("cuequivariance_torch") is None


def test_a_kernel_that_cannot_be_had_does_not_end_the_job(monkeypatch, capsys):
    def fail(*_):
        raise attnjit.Error("no kernel for this GPU", "unsupported")

    attend, given = imported()["triangle_attention"], arguments()
    expected = cuequivariance.triangle_attention(*given)
    monkeypatch.setattr(_attention, "on_gpu", lambda _: True)
    monkeypatch.setattr(_attention, "try_eager", fail)
    assert all(torch.equal(attend(*given), expected) for _ in range(2))
    assert _ledger.entries.kept == {"attention": {"no kernel for this GPU": 2}}
    assert capsys.readouterr().err.count("warning") == 1
