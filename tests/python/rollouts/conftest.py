from unittest import mock

import pytest
from rollout_job import Job

import plain_diffusion
import plain_kernels
from attnjit.torch._patching import step_check


@pytest.fixture
def job(request, monkeypatch):
    plain_kernels.stand_in(monkeypatch)
    job = Job(getattr(request, "param", "openfold3"), plain_diffusion.stand_in(monkeypatch))
    weight = job.last("Linear")[0].weight
    saved = weight.detach().clone()
    yield job
    weight.data.copy_(saved)


@pytest.fixture
def own_steps(monkeypatch):
    """Those that are run only to check or to time."""
    spy = mock.Mock(wraps=step_check._own_step)
    monkeypatch.setattr(step_check, "_own_step", spy)
    return spy
