"""A short rollout of a real sampler, which these tests share."""

import functools

import pytest

from attnjit import _ledger, _patch
from denoisers import Sampling
from real_models import PACKAGES

STEPS = 4
SAME = 2e-5

each_model = pytest.mark.parametrize("job", PACKAGES, indirect=True)


@functools.cache
def _stock(name):
    return Sampling.of(name, STEPS).run()


class Job:
    """A short rollout of the sampler alone. Whatever a test does to the weights is undone."""

    def __init__(self, name, trace):
        self.name, self.trace, self.sampling = name, trace, Sampling.of(name, STEPS)
        self.denoiser = self.sampling.denoiser

    def patch(self, precision="tf32", **options):
        return _patch.patch_model(PACKAGES[self.name], precision, **options)

    def __call__(self, **options):
        return self.sampling.run(**options)

    @property
    def stock(self):
        """The result of the model as it comes. Ask before changing it."""
        return _stock(self.name)

    def last(self, kind):
        """The denoiser's last module whose class has this in its name, with its parent and name."""
        children = ((m, *child) for m in self.denoiser.modules() for child in m.named_children())
        parent, name, module = [c for c in children if kind in type(c[2]).__name__][-1]
        return module, parent, name


def at_once(samples):
    """Boltz's options."""
    return {"multiplicity": samples, "max_parallel_samples": samples}


def fused_steps():
    return _ledger.entries.replaced["diffusion"]
