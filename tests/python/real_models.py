"""The real packages at a small size, and inputs on which a dropped mask or a transpose shows."""

import contextlib
import functools
import sys
from pathlib import Path

import pytest
import torch
from torch.nn.functional import pad

from attnjit import _ledger

sys.path.append(str(Path(__file__).parents[2] / "bench"))

import models
from models.weights import skipping_initialisation

PACKAGES = {"openfold3": "openfold3", "boltz2": "boltz", "protenix": "protenix", "boltz1": "boltz"}


@functools.cache
def load(name, device):
    pytest.importorskip(PACKAGES[name.removesuffix("-v2")])
    with torch.inference_mode(False):  # whichever test is first, PyTorch counts the weights' writes
        return models.load(name, device, small=True)


def hard_job(model, tokens=18, padding=3):
    """A protein with a ligand, padded with zeros as in a batch. Protenix takes no padding."""
    features = model.features(tokens, ligand_atoms=5)
    if "protenix" in type(model).__module__:
        return features

    def padded(tensor):
        sizes = reversed(tensor.shape)
        return pad(tensor, [n for size in sizes for n in (0, padding if size == tokens else 0)])

    return {name: padded(tensor) for name, tensor in features.items()}


def randomised(module):
    """The models start many weights at zero, which would hide a layer."""
    for name, weight in module.named_parameters():
        if weight.ndim == 2:
            torch.nn.init.normal_(weight, std=weight.shape[1] ** -0.5)
        else:
            torch.nn.init.normal_(weight, mean=float(name.endswith("weight")), std=0.3)
    return module.eval()


@contextlib.contextmanager
def undrawn():
    """For building a layer whose weights `randomised` will draw."""
    with torch.random.fork_rng([]), skipping_initialisation():
        yield


def pair_block(package, channels=64):
    """The package's block of five pair layers, and a function that calls it on z and a mask."""
    pytest.importorskip(package)
    with undrawn():
        if package == "openfold3":
            from openfold3.core.model.latent.base_blocks import PairBlock

            block = PairBlock(channels, channels, 32, 2, "swiglu", 2, 0.25, False, 1e9)
        elif package == "boltz":
            from boltz.model.layers.pairformer import PairformerNoSeqLayer

            block = PairformerNoSeqLayer(channels, pairwise_num_heads=2)
        else:
            from protenix.model.modules.pairformer import PairformerBlock

            block = PairformerBlock(c_z=channels, c_s=0, c_hidden_mul=channels, no_heads_pair=2)

    def call(z, mask, **options):
        if package == "protenix":
            return block(None, z, mask, **options)[1]
        return block(z, mask, **options)

    return randomised(block), call


def pair_inputs(channels=64, tokens=9):
    """The last two tokens are padding, and the mask has holes that its transpose has not."""
    real = torch.arange(tokens) < tokens - 2
    mask = (real & real[:, None]).float()[None]
    mask[0, 1, 3:5] = mask[0, 4, 0] = 0
    return torch.randn(1, tokens, tokens, channels), mask


def reasons(part):
    return "; ".join(_ledger.entries.kept[part])
