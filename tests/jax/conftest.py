"""Fixtures for JAX, which has two CPU devices here. The mock GPUs stand behind them."""

import os

import pytest

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "2"
os.environ["ATTNJIT_MAX_MODULES"] = "0"  # generic kernels, of which fewer have to be simulated
# Compiling takes most of these tests' time.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=0 --xla_disable_hlo_passes=constant_folding"
)

import jax

import mock_xla
from attnjit import _ledger, _models
from attnjit.jax import _calls


@pytest.fixture(scope="session")
def mock_platform(tmp_path_factory):
    return mock_xla.MockPlatform(tmp_path_factory.mktemp("mocks"))


@pytest.fixture
def ledger():
    _ledger.clear()
    return _ledger.entries


@pytest.fixture
def mock_gpu(mock_platform, monkeypatch):
    """Calls reach the mock HIP driver, which notes the launches and runs none."""
    mock_platform.stand_in(monkeypatch)
    mock_platform.launches, mock_platform.faults, mock_platform.simulates = [], [], False
    yield mock_platform
    jax.effects_barrier()
    assert not mock_platform.faults


@pytest.fixture
def simulated_gpu(mock_gpu):
    """The wave simulator runs each launch, as a gfx942 would."""
    mock_gpu.simulates = True
    return mock_gpu


@pytest.fixture
def plain_gpu():
    """A patched model's replacements serve, with plain JAX in the kernels' place."""
    with _calls.changed_defaults(plain=True):
        yield


@pytest.fixture
def unknown_source(monkeypatch):
    monkeypatch.setattr(_models, "source_objection", lambda *_: "it has been edited")
