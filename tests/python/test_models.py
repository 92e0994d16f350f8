"""Whole predictions of the three real packages, with and without their patches."""

import functools
import gc

import pytest

torch = pytest.importorskip("torch")

import plain_kernels
from attnjit import _ledger, _patch
from attnjit.torch._diffusion.denoiser import FusedDenoiser
from attnjit.torch._measure import relative_error
from attnjit.torch._patching import mapping
from real_models import PACKAGES, hard_job, load


@pytest.fixture(params=[(name, device) for name in PACKAGES for device in ("cpu", "cuda")], ids=str)
def model(request, monkeypatch):
    """A small model, with `patch`. On the CPU, the kernels have stand-ins."""
    name, device = request.param
    if device == "cuda":
        request.getfixturevalue("gpu")
    else:
        plain_kernels.stand_in(monkeypatch)
    model = load(name, device)
    model.patch = functools.partial(_patch.patch_model, PACKAGES[name], "tf32")
    model.tolerance = 1e-2 if device == "cuda" else 1e-4  # the stand-ins keep float32
    return model


def errors(found, expected):
    return {name: relative_error(t, getattr(expected, name)) for name, t in found.tensors().items()}


def test_a_patched_prediction_is_the_stock_one_with_no_cuequivariance(model):
    features = hard_job(model)
    expected = model.predict(features, recycles=0, samples=2)
    with model.patch(), model.path("cuequivariance" if model.device.type == "cpu" else "fp32"):
        found = model.predict(features, recycles=0, samples=2)
    assert max(errors(found, expected).values()) < model.tolerance
    assert set(_ledger.entries.replaced) >= {"transition", "diffusion"}
    assert "pair block" in _ledger.entries.replaced or "trimul" in _ledger.entries.replaced
    assert "single block" in _ledger.entries.replaced or _ledger.entries.replaced["pair bias"]
    assert {"outer product mean", "MSA block"} & set(_ledger.entries.replaced)
    assert not _ledger.entries.kept


@pytest.mark.one_case_on_older_pytorch
def test_jobs_in_one_process_share_nothing_and_leave_nothing(model):
    jobs = [model.features(9, seed=1), model.features(7, seed=2), model.features(9, seed=3)]
    expected = [model.predict(job, recycles=0) for job in jobs]
    gc.collect()
    gc.disable()  # a job's tensors must go when it ends, not at some later collection
    try:
        with model.patch():
            for job, alone in zip(jobs, expected, strict=True):
                assert max(errors(model.predict(job, recycles=0), alone).values()) < model.tolerance
        assert not [thing for thing in gc.get_objects() if type(thing) is FusedDenoiser]
    finally:
        gc.enable()


@pytest.mark.one_case_on_older_pytorch
def test_verify_checks_each_layer_and_leaves_the_job_as_it_was(model):
    features = hard_job(model, 8)
    with model.patch():
        expected = model.predict(features, recycles=0)
    with model.patch(verify=True):
        found = model.predict(features, recycles=0)
    assert max(errors(found, expected).values()) < model.tolerance
    checked = {check.part for check in _ledger.entries.checks}
    assert checked >= {
        "attention",
        "triangle attention",
        "trimul",
        "transition",
        "diffusion",
    }
    assert not [check for check in _ledger.entries.checks if not check.error <= check.bound]
    assert min(min(check.seconds, check.stock_seconds) for check in _ledger.entries.checks) > 0


@pytest.mark.one_case_on_older_pytorch
def test_verify_finds_a_wrong_layer(model, monkeypatch):
    fused = mapping.fused

    def reversed_trimul(call, module, operation, given):
        flipped = {"incoming": not given["incoming"]} if operation == "trimul" else {}
        return fused(call, module, operation, given | flipped)

    monkeypatch.setattr(mapping, "fused", reversed_trimul)
    with model.patch(verify=True):
        model.predict(model.features(7), recycles=0, steps=2)
    failed = {check.part for check in _ledger.entries.checks if check.error > check.bound}
    assert "trimul" in failed and failed <= {
        "trimul",
        "pair block",
        "MSA block",
        "templates",
        "confidence",
    }
