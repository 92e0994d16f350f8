"""Tests of the Python package. Those that need PyTorch, OpenFold3 or a GPU skip without it."""

import os
import sys

import pytest

import attnjit
from attnjit import _ledger

os.environ.setdefault("LAYERNORM_TYPE", "torch")  # or importing Protenix runs nvcc


def pytest_configure(config):
    for marker in (
        "newest_pytorch: no version of PyTorch can change its outcome",
        "one_case_on_older_pytorch: its cases differ only in what does not depend on the version",
    ):
        config.addinivalue_line("markers", marker)


def pytest_collection_modifyitems(config, items):
    """CMake sets TORCH_VERSION for the suites on the oldest PyTorch."""
    if not os.environ.get("TORCH_VERSION"):
        return
    seen, repeated = set(), []
    for item in items:
        is_repeat = item.function in seen and item.get_closest_marker("one_case_on_older_pytorch")
        if is_repeat or item.get_closest_marker("newest_pytorch"):
            repeated.append(item)
        seen.add(item.function)
    config.hook.pytest_deselected(items=repeated)
    items[:] = [item for item in items if item not in repeated]


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    """One cache for the whole run, which pytest-xdist's workers share."""
    base = tmp_path_factory.getbasetemp()
    return (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "kernels"


@pytest.fixture
def gpu(shared_cache):
    """The GPU, with fresh counters and exact kernels."""
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    attnjit.configure(cache_dir=shared_cache, on_miss="block")
    torch.manual_seed(0)
    return "cuda"


@pytest.fixture(autouse=True)
def full_precision():
    if "torch" in sys.modules:
        sys.modules["torch"].set_float32_matmul_precision("highest")


@pytest.fixture(autouse=True)
def no_history(request, monkeypatch):
    """A test starts with no verdicts, and no time decides anything unless it asks for races."""
    _ledger.clear()
    if "torch" not in sys.modules:
        return
    from attnjit.torch import _measure, _rescue
    from attnjit.torch._patching import held, race, rollout, trials
    from attnjit.torch._recognition import layers

    layers.forget()
    trials.forget()
    held.forget()
    rollout.forget()
    monkeypatch.setattr(_rescue, "_reason", None)
    if "races" not in request.fixturenames:
        monkeypatch.setattr(race, "can_run", lambda _: False)
        monkeypatch.setattr(_measure, "clear_win", lambda _: 0.0)


@pytest.fixture
def races():
    """Lets replacements race the model's own code."""


@pytest.fixture
def cpu_autocast(monkeypatch):
    """The models name "cuda" where they turn autocast on or off."""
    torch = pytest.importorskip("torch")
    original = torch.autocast.__init__

    def on_cpu(self, device_type, *positional, **named):
        original(self, "cpu", *positional, **named)

    monkeypatch.setattr(torch.autocast, "__init__", on_cpu)


@pytest.fixture
def tf32_gpu(gpu):
    """A GPU on which PyTorch uses TF32 once it is allowed to."""
    if not sys.modules["torch"].cuda.is_tf32_supported():
        pytest.skip("needs a GPU with TF32")
    return gpu


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    pytest.importorskip("torch").manual_seed(0)
    return "cpu" if request.param == "cpu" else request.getfixturevalue("gpu")


def pytest_terminal_summary(terminalreporter):
    """With -rP, lists the errors that the tests measured."""
    if not terminalreporter.hasopt("P"):
        return
    reports = terminalreporter.getreports("passed") + terminalreporter.getreports("failed")
    for report in sorted(reports, key=lambda report: report.nodeid):
        for name, value in report.user_properties:
            terminalreporter.line(f"{report.head_line}: {name}: {value}")
