"""What the benchmarks and tests ask of a model."""

import abc
import contextlib
import dataclasses
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from models import weights
from models.protein import Protein, random_protein

Features = dict[str, Tensor]

PATHS = ("default", "plain", "cuequivariance", "fp32")
STAGES = ("templates", "MSA", "Pairformer", "diffusion", "confidence")
SMALL_BLOCKS = 2


@dataclasses.dataclass(frozen=True)
class Effort:
    recycles: int  # passes through the trunk after the first
    steps: int  # of diffusion
    samples: int


@dataclasses.dataclass(frozen=True)
class Prediction:
    single: Tensor  # [tokens, channels], from the trunk
    pair: Tensor  # [tokens, tokens, channels], from the trunk
    coordinates: Tensor  # [samples, atoms, 3]
    plddt: Tensor  # from the confidence head, in the model's own form

    def tensors(self) -> dict[str, Tensor]:
        return dict(vars(self))


class Model(abc.ABC):
    # What the model's command line sets.
    effort: Effort
    default_kernels: str
    bfloat16: bool
    tf32: bool

    stages: tuple[str, ...]  # the network's method for each of STAGES

    def __init__(self, device: str, small: bool) -> None:
        self.device = torch.device(device)
        self.small = small
        self._autocast = False
        if small:
            self.effort = Effort(1, 4, min(self.effort.samples, 2))
        with weights.skipping_initialisation(), _matmul_precision("highest"):
            self.network = self._build().to(device).eval()
        weights.randomise(self.network)
        self._use_kernels("plain")

    def features(
        self, tokens: int, seed: int = 0, msa_depth: int | None = None, ligand_atoms: int = 0
    ) -> Features:
        """One protein chain, and any ligand. Chains of one length have the same number of atoms."""
        protein = random_protein(
            tokens, msa_depth or (16 if self.small else 2048), seed, ligand_atoms
        )
        return {name: value.to(self.device) for name, value in self._features(protein).items()}

    @contextlib.contextmanager
    def path(self, name: str) -> Iterator[None]:
        """Sets the kernels and the precision. Outside any path, they are those of "fp32".

        default         as the model's command line sets them on an NVIDIA GPU
        plain           that precision, with PyTorch's kernels alone
        cuequivariance  that precision, with cuEquivariance's triangle kernels
        fp32            PyTorch's kernels, with neither bfloat16 nor TF32

        On the CPU every path is in float32, and the default kernels are the plain ones.
        """
        on_gpu = self.device.type == "cuda"
        default = self.default_kernels if on_gpu else "plain"
        kernels = {"default": default, "plain": "plain", "cuequivariance": name, "fp32": "plain"}
        reduced = on_gpu and name != "fp32"
        self._use_kernels(kernels[name])
        self._autocast = reduced and self.bfloat16
        try:
            with _matmul_precision("high" if reduced and self.tf32 else "highest"):
                yield
        finally:
            self._use_kernels("plain")
            self._autocast = False

    def predict(self, features: Features, seed: int = 0, **effort: int) -> Prediction:
        """The trunk, diffusion and the confidence head. `effort` overrides fields of `Effort`."""
        with self.job(seed):
            return self._predict(dict(features), dataclasses.replace(self.effort, **effort))

    def denoise(
        self, features: Features, trunk: Prediction, seed: int = 0, noise_level: float = 16.0
    ) -> Tensor:
        """The denoised coordinates of one step of the model's sampler, given a trunk's outputs."""
        schedule = torch.tensor([noise_level, 0.0], device=self.device)
        with self.job(seed), self.unit_steps():
            return self._denoise(dict(features), trunk.single, trunk.pair, schedule)

    @contextlib.contextmanager
    def job(self, seed: int) -> Iterator[None]:
        """Seeds the generators, and sets the modes in which the network runs."""
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)
        mixed = torch.autocast("cuda", torch.bfloat16) if self._autocast else None
        with self._without_gradients(), mixed or contextlib.nullcontext():
            yield

    def _without_gradients(self) -> contextlib.AbstractContextManager[Any]:
        return torch.inference_mode()  # as under Lightning's trainer

    @abc.abstractmethod
    def unit_steps(self) -> contextlib.AbstractContextManager[Any]:
        """Gives the sampler a step scale of 1, so that it ends on the network's estimate."""

    @abc.abstractmethod
    def _build(self) -> torch.nn.Module: ...

    @abc.abstractmethod
    def _use_kernels(self, kernels: str) -> None: ...

    @abc.abstractmethod
    def _features(self, protein: Protein) -> Features: ...

    @abc.abstractmethod
    def _predict(self, features: Features, effort: Effort) -> Prediction: ...

    @abc.abstractmethod
    def _denoise(
        self, features: Features, single: Tensor, pair: Tensor, schedule: Tensor
    ) -> Tensor: ...


@contextlib.contextmanager
def _matmul_precision(setting: str) -> Iterator[None]:
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(setting)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)
