"""Lets a model's sampler run as it is, and serves the calls of the denoiser inside it."""

import contextvars
import functools
from typing import Any

import torch

from attnjit import _ledger
from attnjit.torch import _attention, _rescue
from attnjit.torch._generators import Generators
from attnjit.torch._patching.denoiser import Denoiser
from attnjit.torch._patching.replacement import Call, Keep, Replacement, Role
from attnjit.torch._patching.rollout import PART, Rollout

_PARTS_INSIDE = frozenset(("attention", "atom attention"))
_rollout: contextvars.ContextVar[Rollout | None] = contextvars.ContextVar("rollout", default=None)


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
    rollout = Rollout.of(denoiser, module, call.is_known)
    if isinstance(rollout, Keep):
        return rollout

    generators = Generators(weight.device)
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
    generators.restore()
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
