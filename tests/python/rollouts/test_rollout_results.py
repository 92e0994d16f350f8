"""A fused rollout gives the model's own result, and is checked once for each configuration."""

import pytest

torch = pytest.importorskip("torch")

from rollout_job import SAME, STEPS, each_model, fused_steps

from attnjit import _ledger
from attnjit.torch._diffusion import inputs
from attnjit.torch._measure import relative_error
from attnjit.torch._precision import float32_precision

pytestmark = pytest.mark.one_case_on_older_pytorch


@each_model
def test_a_rollout_is_the_models_own_and_is_checked_only_the_first_time(job, own_steps):
    expected = job.stock
    with job.patch():
        first = job()
        assert own_steps.call_count == 3  # the first step, again for its time, and the last
        second = job()
    assert own_steps.call_count == 3 and torch.equal(first, second)
    assert relative_error(first, expected) < SAME
    assert fused_steps() == 2 * STEPS and not _ledger.entries.kept


@pytest.mark.parametrize(
    ("job", "options", "chunks"),
    [
        ("boltz2", {"multiplicity": 7}, 3),
        ("boltz1", {"multiplicity": 6}, 2),  # its own code fails on chunks of different sizes
        ("protenix", {"N_sample": 7}, 2),
    ],
    indirect=["job"],
)
def test_samples_in_chunks(job, options, chunks):
    expected = job(**options)
    with job.patch():
        assert relative_error(job(**options), expected) < SAME
    assert fused_steps() == STEPS * chunks
    assert job.trace.calls.count("atom_conditioning") == 2  # the encoder's and the decoder's


def test_a_changed_weight_counts_at_once_and_is_checked_again(job, own_steps):
    with job.patch():
        before = job()
        job.last("Linear")[0].weight.data.mul_(2)
        found = job()
    assert relative_error(found, job()) < SAME < 1e-2 < relative_error(found, before)
    assert own_steps.call_count == 6 and fused_steps() == 2 * STEPS


def test_another_configuration_is_checked_too(job, own_steps):
    with job.patch(None):
        job()
        torch.set_float32_matmul_precision("high")
        job()
        job(no_rollout_samples=4)
    assert own_steps.call_count == 9


@pytest.mark.parametrize(
    ("setting", "given", "used"),
    [
        ("highest", None, "full"),
        ("high", None, "tf32"),
        ("high", "full", "full"),
        ("highest", "tf32", "tf32"),
        ("highest", "bf16", "tf32"),
    ],
)
def test_the_precision_is_the_models_unless_the_user_names_one(
    job, monkeypatch, setting, given, used
):
    torch.set_float32_matmul_precision(setting)
    seen, rows = [], inputs.in_rows
    monkeypatch.setattr(inputs, "in_rows", lambda *a: seen.append(float32_precision()) or rows(*a))
    with job.patch(given):
        job()
    assert job.trace.precisions == {used}
    assert used == "tf32" or seen == ["full"]  # of PyTorch's own products in the set-up


@pytest.mark.filterwarnings("ignore:(?s).*autocast")
@pytest.mark.parametrize("job", ["protenix"], indirect=True)
def test_under_autocast_it_is_nearer_to_float32_than_the_model(job, cpu_autocast, monkeypatch):
    """Protenix leaves autocast on for its longest jobs, whose trunk's outputs are bfloat16."""
    exact = job.stock
    monkeypatch.setattr(job.sampling.sampler.configs.skip_amp, "sample_diffusion", False)
    rounded = {name: job.sampling.options[name].bfloat16() for name in ("pair_z", "s_trunk")}
    with torch.autocast("cpu", torch.bfloat16):
        own = job(**rounded)
        with job.patch(None):
            found = job(**rounded)
    assert fused_steps() == STEPS and job.trace.precisions == {"tf32"}
    assert relative_error(found, exact) < relative_error(own, exact)
