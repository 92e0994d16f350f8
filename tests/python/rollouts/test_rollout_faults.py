"""No fault of attnjit's in a rollout reaches an output, and the switches say what follows."""

from unittest import mock

import pytest

torch = pytest.importorskip("torch")

from rollout_job import SAME, STEPS, at_once, each_model, fused_steps

import attnjit
from attnjit import _ledger
from attnjit.torch import _measure
from attnjit.torch._diffusion import library
from attnjit.torch._diffusion.denoiser import FusedDenoiser
from attnjit.torch._measure import relative_error
from attnjit.torch._patching import step_check
from denoisers import description_of
from real_models import reasons

pytestmark = pytest.mark.one_case_on_older_pytorch


def spoil(monkeypatch, spoilt):
    """Passes the result of each fused step, its noisy input and its number through `spoilt`."""
    own, calls = FusedDenoiser.__call__, []

    def call(self, x, noise_level):
        calls.append(noise_level)
        out, tokens = own(self, x, noise_level)
        return spoilt(out, x, len(calls)), tokens

    monkeypatch.setattr(FusedDenoiser, "__call__", call)
    return calls


@each_model
@pytest.mark.parametrize("step", ["first", "last"])
def test_a_mismatch_reaches_no_output(job, monkeypatch, capsys, step):
    def spoilt(out, x, call):
        if step == "first":
            return out * 1.1
        return out if call <= 2 else out + 0.1 * (out - x)  # the first runs twice

    expected, calls = job.stock, spoil(monkeypatch, spoilt)
    with job.patch():
        for _ in range(2):
            assert relative_error(job(), expected) < SAME
    assert len(calls) == (2 if step == "first" else STEPS + 1)  # the second job does not try again
    assert not fused_steps() and f"{step} step is off by" in reasons("diffusion")
    assert capsys.readouterr().err.count("falls back to the model's own diffusion") == 1


def test_an_overflow_in_a_later_rollout_reaches_no_output(job, monkeypatch):
    expected = job.stock
    spoil(monkeypatch, lambda out, _, call: out * (torch.inf if call == STEPS + 3 else 1))
    with job.patch():
        assert max(relative_error(job(), expected) for _ in range(3)) < SAME
    assert fused_steps() == 2 * STEPS and "not finite" in reasons("diffusion")


def failing(error):
    return mock.Mock(side_effect=error)


@each_model
def test_an_operation_that_is_refused_falls_back_with_one_line_and_is_not_tried_again(
    job, monkeypatch, capsys
):
    expected, bind = job.stock, failing(attnjit.Error("no such width", "unsupported"))
    monkeypatch.setattr(library, "bind", bind)
    with job.patch():
        assert max(relative_error(job(), expected) for _ in range(2)) < SAME
    assert bind.call_count == 1 and _ledger.entries.kept["diffusion"] == {
        "no such width": 2 * STEPS
    }
    assert capsys.readouterr().err.count("\n") == 1


@each_model
def test_a_lack_of_memory_in_a_later_step_leaves_the_rest_to_the_model(job, monkeypatch):
    def spoilt(out, _, call):
        if call == 4:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")
        return out

    expected = job.stock
    spoil(monkeypatch, spoilt)
    with job.patch():
        assert max(relative_error(job(), expected) for _ in range(2)) < SAME
    assert fused_steps() == 2 + STEPS


def test_an_error_of_the_device_is_raised(job, monkeypatch):
    monkeypatch.setattr(library, "bind", failing(attnjit.Error("illegal address", "device_error")))
    with job.patch(), pytest.raises(attnjit.Error, match="illegal address"):
        job()


@pytest.mark.parametrize("verify", [False, True])
def test_a_job_too_large_for_the_models_own_step_runs_says_so_and_does_not_pass_verify(
    job, monkeypatch, capsys, verify
):
    expected = job.stock
    monkeypatch.setattr(step_check, "_own_step", failing(torch.cuda.OutOfMemoryError()))
    with job.patch(verify=verify):
        assert relative_error(job(), expected) < SAME
    checks = [check for check in _ledger.entries.checks if check.part == "diffusion"]
    assert fused_steps() == STEPS and len(checks) == 2 * verify
    assert not [check for check in checks if check.error <= check.bound]
    assert capsys.readouterr().err.count("cannot check this job's diffusion") == 1


@pytest.mark.parametrize(
    ("job", "options"),
    [("openfold3", {}), ("protenix", {}), *((f"boltz{n}", at_once(2)) for n in "12")],
    indirect=["job"],
)
@pytest.mark.parametrize("is_right", [True, False])
def test_a_job_too_large_for_all_samples_is_checked_on_one(job, monkeypatch, options, is_right):
    def own_step(call):
        if call.options[description_of(job.name).coordinates].shape[-3] > 1:
            raise torch.cuda.OutOfMemoryError
        return run(call)

    expected, run = job(**options), step_check._own_step
    monkeypatch.setattr(step_check, "_own_step", own_step)
    spoil(monkeypatch, lambda out, *_: out * (1 if is_right else 1.1))
    with job.patch():
        assert relative_error(job(**options), expected) < SAME
    assert fused_steps() == STEPS * is_right and "unchecked step" not in _ledger.entries.warned_of


def test_a_check_that_lacked_the_memory_is_made_in_the_next_job(job, own_steps):
    own_step = own_steps.side_effect
    with job.patch():
        own_steps.side_effect = torch.cuda.OutOfMemoryError
        job()
        own_steps.side_effect = own_step
        own_steps.reset_mock()
        job()
    assert own_steps.call_count == 3 and fused_steps() == 2 * STEPS


@pytest.mark.parametrize(("seconds", "steps"), [(0.011, 2 * STEPS), (0.02, 0)])
def test_a_fused_step_that_is_clearly_slower_gives_way(
    job, races, monkeypatch, own_steps, seconds, steps
):
    def timed(function, _):
        before = own_steps.call_count
        return function(), 0.01 if own_steps.call_count > before else seconds

    expected = job.stock
    monkeypatch.setattr(_measure, "timed", timed)
    monkeypatch.setattr("attnjit.torch._patching.race.can_run", lambda _: False)
    with job.patch():
        assert max(relative_error(job(), expected) for _ in range(2)) < SAME
    assert fused_steps() == steps and len(_ledger.entries.races) == 1
    assert steps or "faster than attnjit's" in reasons("diffusion")


# ---- Switches ----


@pytest.mark.parametrize("part", ["diffusion", "attention", "atom attention", "graphs"])
def test_keeping_a_part_inside_keeps_the_denoiser_and_does_not_trip_strict(job, monkeypatch, part):
    monkeypatch.setenv("ATTNJIT_KEEP", part)
    monkeypatch.setenv("ATTNJIT_STRICT", "1")
    with job.patch():
        job()
    assert fused_steps() == (STEPS if part == "graphs" else 0)
    assert part == "graphs" or reasons("diffusion") == _ledger.ASKED


def test_strict_ends_a_job_whose_denoiser_has_to_be_kept(job, monkeypatch):
    monkeypatch.setenv("ATTNJIT_STRICT", "1")
    monkeypatch.setattr(library, "bind", failing(attnjit.Error("no such width", "unsupported")))
    with job.patch(), pytest.raises(_ledger.StrictFailure, match="diffusion: no such width"):
        job()


@each_model
@pytest.mark.parametrize("rounded", [False, True])
def test_verify_passes_the_first_and_last_steps_unless_they_are_less_exact_than_asked(
    job, monkeypatch, rounded
):
    if rounded:
        spoil(monkeypatch, lambda out, x, _: out + 2e-3 * (out - x if x.std() < 100 else out))
    with job.patch("full", verify=True):
        job()
    checks = [check for check in _ledger.entries.checks if check.part == "diffusion"]
    assert [check.call.split(", ")[-1] for check in checks] == ["first step", "last step"]
    assert [check.error <= check.bound for check in checks] == [not rounded] * 2
