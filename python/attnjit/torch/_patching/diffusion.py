"""Lets a model's sampler run as it is, and serves the calls of the denoiser inside it."""

import contextvars
import functools
import random
from collections.abc import Callable
from typing import Any

import torch

from attnjit import _ledger
from attnjit.torch import _attention, _rescue
from attnjit.torch._patching.replacement import Call, Keep, Replacement, Role
from attnjit.torch._patching.rollout import PART, Denoiser, Rollout

_PARTS_INSIDE = frozenset(("attention", "atom attention"))
_rollout: contextvars.ContextVar[Rollout | None] = contextvars.ContextVar("rollout", default=None)


def _saved_generators(device: torch.device) -> Callable[[], None]:
    """Gives a function that puts back the state of all that the samplers draw from."""
    import numpy  # which the models need, and attnjit does not

    python, arrays, host = random.getstate(), numpy.random.get_state(), torch.get_rng_state()
    gpu = torch.cuda.get_rng_state(device) if device.type == "cuda" else None

    def restore() -> None:
        random.setstate(python)
        numpy.random.set_state(arrays)
        torch.set_rng_state(host)
        if gpu is not None:
            torch.cuda.set_rng_state(gpu, device)

    return restore


def _sample(call: Call, denoiser: Denoiser) -> Any:
    if torch.compiler.is_compiling() or call.module.training:
        return Keep(None)
    if not _PARTS_INSIDE.isdisjoint(call.settings.keep):
        return Keep(_ledger.ASKED)
    module = denoiser.find(call)
    if not isinstance(module, torch.nn.Module):
        return Keep("its denoiser is not the model's own")
    weight = next(module.parameters())
    if not _attention.on_gpu(weight):
        return Keep("it is not on a GPU")
    rollout = Rollout.of(denoiser, module)
    if isinstance(rollout, Keep):
        return rollout

    restore_generators = _saved_generators(weight.device)
    token = _rollout.set(rollout)
    try:
        result = call.stock(call.module, **call.options)
        reason = rollout.finish(result)
    finally:
        rollout.release()
        _rollout.reset(token)
    if reason is None:
        return result
    # Any of the steps may be wrong, so the model's own code samples again.
    _rescue.warn("mismatch", PART, reason)
    restore_generators()
    return Keep(reason)


def _denoise(call: Call) -> Any:
    rollout = None if torch.compiler.is_compiling() else _rollout.get()
    if rollout is None:
        return Keep(None)
    return Keep("it needs gradients") if torch.is_grad_enabled() else rollout.step(call)


def replacements(denoiser: Denoiser) -> tuple[Replacement, Replacement]:
    targets = denoiser.sampler, denoiser.forward
    modules = *(target.rsplit(".", 2)[0] for target in targets), *denoiser.reads
    sample = functools.partial(_sample, denoiser=denoiser)
    return (
        Replacement(PART, Role.SAMPLING, denoiser.sampler, sample, modules),
        Replacement(PART, Role.SAMPLING, denoiser.forward, _denoise, modules),
    )
