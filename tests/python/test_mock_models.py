"""Whole predictions on the mock HIP driver, which stays loaded: run this file on its own."""

import os
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")

import attnjit
import mock_gpu
import plain_kernels
from attnjit import _ledger, _patch
from attnjit.torch._diffusion.denoiser import FusedDenoiser
from attnjit.torch._patching.step_check import StepCheck
from real_models import load, pair_block, pair_inputs

pytestmark = pytest.mark.skipif(not mock_gpu.MOCKS, reason="needs ATTNJIT_TEST_MOCKS")


@pytest.fixture(scope="module")
def mocks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mocks") / "lib"
    return folder, mock_gpu.install(folder)


@pytest.mark.filterwarnings("ignore:(?s).*autocast")
@pytest.mark.parametrize(
    ("name", "package", "preset"),
    [
        ("openfold3", "openfold3", "openfold3 --dtype fp32 --precision tf32"),
        ("openfold3", "openfold3", "openfold3 --dtype bf16"),
        ("boltz2", "boltz", "boltz"),
        ("boltz1", "boltz", "boltz1"),
        ("protenix", "protenix", "protenix --precision tf32"),
        ("protenix-v2", "protenix", "protenix-v2 --precision tf32"),
    ],
)
def test_a_prewarmed_job_needs_no_compile_and_no_generic_kernel(
    mocks, cpu_autocast, monkeypatch, tmp_path, name, package, preset
):
    folder, drivers = mocks
    model = load(name, "cpu")
    prewarm = f"prewarm --arch gfx942 --lengths 19 --preset {preset} --cache-dir".split()
    environment = os.environ | {"ATTNJIT_ROCM_PATH": str(folder)}
    subprocess.run(
        [sys.executable, "-m", "attnjit", *prewarm, tmp_path], env=environment, check=True
    )
    attnjit.configure(cache_dir=tmp_path, on_miss="never")

    gpu = mock_gpu.MockGpu(drivers)
    gpu.stand_in(monkeypatch, "hip", "all")
    calls = plain_kernels.stand_in(monkeypatch, also_launch=True)
    # Diffusion's launches compute nothing here, so its buffers must be finite and its checks off.
    monkeypatch.setattr(FusedDenoiser, "_empty", lambda _, *shape: torch.zeros(shape))
    monkeypatch.setattr(StepCheck, "mismatch", lambda *_: None)
    mixed = torch.autocast("cpu", torch.bfloat16, enabled=model.bfloat16 or "bf16" in preset)
    with _patch.patch_model(package, "tf32" if model.tf32 else None), mixed:
        model.predict(model.features(19), recycles=0, steps=3)
    counters = attnjit.counters()
    assert counters.calls >= calls.total() > 30
    assert (counters.compiles, counters.generic_launches) == (0, 0)
    assert _ledger.entries.replaced["diffusion"] and not _ledger.entries.warned_of


@pytest.mark.parametrize("package", ["openfold3", "boltz", "protenix"])
@torch.no_grad()
def test_a_pair_block_compiles_as_one_graph_of_the_same_launches(
    mocks, monkeypatch, tmp_path, package
):
    attnjit.configure(cache_dir=tmp_path, on_miss="block")
    gpu = mock_gpu.MockGpu(mocks[1])
    gpu.stand_in(monkeypatch, "hip", "all")
    call, kernels = pair_block(package)[1], []
    with _patch.patch_model(package, "tf32"):
        for run in call, torch.compile(call, fullgraph=True, backend="eager"):
            run(*pair_inputs())
            kernels.append([launch.kernel for launch in gpu.take_launches()])
    assert kernels[0] == kernels[1] and _ledger.entries.replaced == {"pair block": 1}
