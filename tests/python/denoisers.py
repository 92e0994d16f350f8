"""Calls of the real packages' denoisers, as their samplers make them."""

import contextlib
import dataclasses
import functools
import importlib
from typing import Any
from unittest import mock

import torch
from torch.nn.functional import pad

from attnjit.torch._diffusion.denoiser import FusedDenoiser
from real_models import PACKAGES, hard_job, load, models

_BLOCKS = "DiffusionTransformerBlock", "DiffusionTransformerLayer"


def denoiser_of(model):
    (denoiser,) = (m for m in model.network.modules() if type(m).__name__ == "DiffusionModule")
    return denoiser


def description_of(name):
    folder = importlib.import_module(f"attnjit._models.{PACKAGES[name]}.denoiser")
    return getattr(folder, {"boltz2": "DENOISER_V2", "boltz1": "DENOISER_V1"}.get(name, "DENOISER"))


@dataclasses.dataclass
class Step:
    """One call, with which of its tokens and atoms are not padding."""

    name: str
    module: Any
    options: dict
    real_tokens: torch.Tensor  # [batch, tokens]
    real_atoms: torch.Tensor

    def at(self, level, samples):
        """The same job at another noise level."""
        torch.manual_seed(0)
        batch, atoms = self.real_atoms.shape
        x = 10 * torch.randn(batch, samples, atoms, 3) + level * torch.randn(
            batch, samples, atoms, 3
        )
        t = torch.tensor(level)
        if self.name == "openfold3":
            varying = {"xl_noisy": x, "t": t}
        elif self.name == "protenix":
            varying = {"x_noisy": x[0], "t_hat_noise_level": t.expand(samples)}
        else:
            scaled, times = x.flatten(0, 1) / (level**2 + 256) ** 0.5, (t / 16).log() / 4
            varying = {
                "r_noisy": scaled,
                "times": times.repeat(len(scaled)),
                "multiplicity": samples,
            }
        return dataclasses.replace(self, options=self.options | varying)

    def own(self):
        """The model's result, and each block's output."""
        blocks = []

        def note(_, __, out):
            blocks.append((out[0] if isinstance(out, tuple) else out).clone())

        with contextlib.ExitStack() as hooks:
            for module in self.module.modules():
                if type(module).__name__ in _BLOCKS:
                    hooks.enter_context(module.register_forward_hook(note))
            return self.module(**self.options), blocks

    def fused(self, precision="full"):
        described, options = description_of(self.name), self.options
        weights, inputs = described.weights(self.module), described.inputs(self.module, options)
        fused = FusedDenoiser(weights, inputs, precision)
        out, tokens = fused(options[described.coordinates], described.noise_level(options))
        return out if described.result is None else described.result(self.module, out, tokens)


class _Caught(Exception):
    pass


def _arguments_of(owner, method, run):
    """Those of the method's first call in `run`, which ends there."""
    seen = {}

    def catch(**options):
        seen.update(options)
        raise _Caught

    with mock.patch.object(owner, method, catch), contextlib.suppress(_Caught):
        run()
    return seen


@dataclasses.dataclass
class Sampling:
    """A call of a model's sampler, which can be made again with no trunk."""

    model: Any
    denoiser: Any
    sampler: Any
    method: str
    options: dict

    @staticmethod
    @functools.cache
    def of(name, steps, tokens=8):
        model = load(name, "cpu")
        path, _, method = model.stages[models.interface.STAGES.index("diffusion")].rpartition(".")
        sampler, features = model.network.get_submodule(path), hard_job(model, tokens)
        predict = functools.partial(model.predict, features, recycles=0, steps=steps)
        options = _arguments_of(sampler, method, predict)
        return Sampling(model, denoiser_of(model), sampler, method, options)

    def run(self, **options):
        """With longer steps, so few of them would leave mostly noise, which hides the network."""
        with self.model.job(seed=0), self.model.unit_steps():
            result = getattr(self.sampler, self.method)(**self.options | options)
        return result["sample_atom_coords"] if isinstance(result, dict) else result


@functools.cache
def first_step(name, tokens=26):
    """Of a job with a ligand and padded tokens. 26 tokens have more atoms than 128."""
    sampling = Sampling.of(name, 2, tokens)
    module = sampling.denoiser
    seen = _arguments_of(module, "forward", sampling.run) | description_of(name).without_cache
    if name == "protenix":
        tokens, atoms = len(seen["s_trunk"]), seen["x_noisy"].shape[-2]
        masks = torch.ones(1, tokens), torch.ones(1, atoms)
    elif name == "openfold3":
        masks = seen["token_mask"][:, 0], seen["atom_mask"][:, 0]
    else:
        masks = seen["feats"]["token_pad_mask"], seen["feats"]["atom_pad_mask"]
    return Step(name, module, seen, *(mask != 0 for mask in masks))


def _stacked(one, other):
    if isinstance(one, dict):
        return {name: _stacked(value, other[name]) for name, value in one.items()}
    if not isinstance(one, torch.Tensor) or one.ndim < 2:
        return one
    shape = [max(sizes) for sizes in zip(one.shape, other.shape, strict=True)]

    def padded(tensor):
        missing = [full - size for full, size in zip(shape, tensor.shape, strict=True)]
        return pad(tensor, [n for count in reversed(missing) for n in (0, count)])

    return torch.cat([padded(one), padded(other)])


def batch_of_two(name):
    """Jobs of different lengths, the second padded in its tokens and atoms."""
    one, other = first_step(name), first_step(name, 22)
    fields = ("options", "real_tokens", "real_atoms")
    return dataclasses.replace(
        one, **{n: _stacked(getattr(one, n), getattr(other, n)) for n in fields}
    )
