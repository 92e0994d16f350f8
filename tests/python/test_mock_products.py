"""Who computes trimul's product, on the mock HIP driver with made-up times. Run this file alone."""

import itertools

import pytest

torch = pytest.importorskip("torch")

import attnjit
import mock_gpu
from attnjit.torch import _launch, _measure, _products, trimul
from pair_reference import make_weights

pytestmark = pytest.mark.skipif(not mock_gpu.MOCKS, reason="needs ATTNJIT_TEST_MOCKS")


@pytest.fixture(scope="module")
def drivers(tmp_path_factory):
    return mock_gpu.install(tmp_path_factory.mktemp("mocks") / "lib")


@pytest.fixture
def job(drivers, races, monkeypatch, tmp_path):
    """Runs a trimul in place, as a new job would. Gives who computed it, and the calls timed."""
    gpu = mock_gpu.MockGpu(drivers)
    gpu.stand_in(monkeypatch, "hip", "all")
    monkeypatch.delenv("ATTNJIT_TUNE", raising=False)
    monkeypatch.setattr(_launch, "_SMALL_PRODUCTS", 0)
    monkeypatch.setattr(_products, "_SMALLEST_TIMED", 0)
    monkeypatch.setattr(_products, "_is_timeable", lambda device: True)
    weights = make_weights("outgoing", "cpu", 64, 64)
    ran, run_entry = [], _launch.Entry.run
    monkeypatch.setattr(_launch.Entry, "run", lambda *a: (ran.append(a[1]), run_entry(*a)))

    def who_serves(function):
        gpu.launches.clear()
        function()
        return "attnjit" if any("product" in each.kernel for each in gpu.launches) else "blas"

    def run(blas_ms, attnjit_ms, tokens=7, on_miss="block"):
        times = {"blas": itertools.cycle(blas_ms), "attnjit": itertools.cycle(attnjit_ms)}
        x, timed = torch.zeros(tokens, tokens, 64, dtype=torch.bfloat16), []

        def made_up(function, device):
            timed.append(who_serves(function))
            return None, next(times[timed[-1]]) / 1000

        monkeypatch.setattr(_measure, "timed", made_up)
        ran.clear()
        attnjit.configure(cache_dir=tmp_path, on_miss=on_miss)
        _launch.layouts.entries.clear()
        with torch.no_grad():
            trimul(x, **weights, inplace=True)
            assert [addresses.count(x.data_ptr()) for addresses in ran] == [1] * len(timed) + [2]
            return who_serves(lambda: trimul(x, **weights, inplace=True)), len(timed)

    return run


def test_a_clear_win_is_stored_for_its_range_of_lengths(job):
    assert job([13], [4])[0] == "attnjit"
    assert job([1], [4], tokens=8) == ("attnjit", 0)
    assert job([1], [4], on_miss="never") == ("attnjit", 0)
    assert job([1], [4], tokens=9)[0] == "blas"


def test_a_narrow_win_changes_nothing_and_is_not_timed_again(job):
    assert job([4], [3.3])[0] == "blas"
    assert job([13], [4]) == ("blas", 0)


def test_noise_decides_nothing(job):
    assert job([13], [4, 4, 4, 4, 12])[0] == "blas"
    assert job([13], [4])[0] == "attnjit"


def test_the_blas_can_win_a_small_product_too(job, monkeypatch):
    monkeypatch.setattr(_launch, "_SMALL_PRODUCTS", 10**9)
    assert job([1], [3])[0] == "blas"


def test_nothing_is_timed_with_tuning_off(job, monkeypatch):
    monkeypatch.setenv("ATTNJIT_TUNE", "0")
    assert job([13], [4]) == ("blas", 0)
    monkeypatch.delenv("ATTNJIT_TUNE")
    assert job([13], [4], on_miss="never") == ("blas", 0)
    assert job([13], [4])[0] == "attnjit"
