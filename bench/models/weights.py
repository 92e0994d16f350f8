"""Random weights under which every layer counts. The models' own leave most outputs at zero."""

import contextlib
from collections.abc import Iterator
from unittest import mock

import numpy as np
import torch

# For the matrices that a model starts at zero: those that end or gate a branch, or recycle.
# At full size they make the trunk chaotic, and any rounding then changes its result entirely.
_BRANCH_GAIN = 0.25


def _ones(tensor: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
    return torch.nn.init.ones_(tensor)


@contextlib.contextmanager
def skipping_initialisation() -> Iterator[None]:
    """The models draw their matrices on the host, which takes minutes."""
    with (
        mock.patch("scipy.stats.truncnorm.rvs", lambda size, **_: np.ones(size, np.float32)),
        mock.patch("scipy.stats.truncnorm.std", lambda **_: 1.0),
        mock.patch("torch.nn.init.kaiming_uniform_", _ones),
        mock.patch("torch.nn.init.xavier_uniform_", _ones),
    ):
        torch.manual_seed(0)  # for the Fourier embeddings, which are fixed and so not redrawn
        yield


@torch.no_grad()
def randomise(network: torch.nn.Module) -> None:
    """Other matrices keep their input's variance. Norms' scales are near 1, and biases near 0."""
    torch.manual_seed(0)
    for name, parameter in network.named_parameters():
        if not parameter.requires_grad:
            continue
        if parameter.dim() > 1:
            gain = 1.0 if parameter.any() else _BRANCH_GAIN
            parameter.normal_(std=gain * parameter.shape[-1] ** -0.5)
        else:
            parameter.normal_(mean=float(name.endswith("weight")), std=0.1)
