"""Random weights under which every layer counts. The models' own leave most outputs at zero."""

import contextlib
from collections.abc import Iterator
from unittest import mock

import numpy as np
import torch


@contextlib.contextmanager
def skipping_initialisation() -> Iterator[None]:
    """The models draw their matrices on the host, which takes minutes."""
    with (
        mock.patch("scipy.stats.truncnorm.rvs", lambda size, **_: np.zeros(size, np.float32)),
        mock.patch("scipy.stats.truncnorm.std", lambda **_: 1.0),
        mock.patch("torch.nn.init.kaiming_uniform_", lambda tensor, *_, **__: tensor),
        mock.patch("torch.nn.init.xavier_uniform_", lambda tensor, *_, **__: tensor),
    ):
        torch.manual_seed(0)  # for the Fourier embeddings, which are fixed and so not redrawn
        yield


@torch.no_grad()
def randomise(network: torch.nn.Module) -> None:
    """Matrices keep their input's variance. Norms' scales are near 1, and biases near 0."""
    torch.manual_seed(0)
    for name, parameter in network.named_parameters():
        if not parameter.requires_grad:
            continue
        if parameter.dim() > 1:
            parameter.normal_(std=parameter.shape[-1] ** -0.5)
        else:
            parameter.normal_(mean=float(name.endswith("weight")), std=0.1)
