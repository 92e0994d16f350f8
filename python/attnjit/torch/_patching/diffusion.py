"""Lets a model's sampler run as it is, and serves the denoiser's calls inside it from a tape."""

import contextvars
import functools
import random
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from attnjit.torch import _attention, _rescue
from attnjit.torch._patching import structure
from attnjit.torch._patching.replacement import Call, Keep, Replacement, Role
from attnjit.torch._replay.rollout import Rollout

_NAME = "diffusion"
_rollout: contextvars.ContextVar[Rollout | None] = contextvars.ContextVar("rollout", default=None)

# The denoisers whose replay has gone wrong, and how.
_distrusted: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()


def in_rollout() -> bool:
    return not torch.compiler.is_compiling() and _rollout.get() is not None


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


def _sample(call: Call, denoiser_of: Callable[[Call], Any]) -> Any:
    if torch.compiler.is_compiling() or call.module.training:
        return Keep(None)
    denoiser = denoiser_of(call)
    if not isinstance(denoiser, torch.nn.Module):
        return Keep("its denoiser is not the model's own")
    # No other code then runs between two steps, where it could change what a replay takes as fixed.
    verdict = _distrusted.get(denoiser) or structure.examine_tree(denoiser, {})
    if isinstance(verdict, str):
        return Keep(verdict)

    restore_generators = _saved_generators(next(denoiser.parameters()).device)
    with Rollout(_NAME, call.settings.verify, "graphs" in call.settings.keep) as rollout:
        token = _rollout.set(rollout)
        try:
            result = call.stock(call.module, **call.options)
            reason = rollout.finish()
        finally:
            _rollout.reset(token)
    if reason is None:
        return result
    # The steps before the last one may be wrong too, so the model's own code samples again.
    _distrusted[denoiser] = reason
    _rescue.warn("replay", _NAME, reason)
    restore_generators()
    return Keep(reason)


def _denoise(call: Call, varying: tuple[str, ...]) -> Any:
    rollout = _rollout.get() if in_rollout() else None
    if rollout is None:
        return Keep(None)
    inputs = [call.options[name] for name in varying]
    if not _attention.on_gpu(inputs[0]):
        return Keep("it is not on a GPU")
    if torch.is_grad_enabled():
        return Keep("it needs gradients")
    fixed = {name: value for name, value in call.options.items() if name not in varying}

    def step(*tensors: Tensor) -> Any:
        return call.stock(call.module, **fixed, **dict(zip(varying, tensors, strict=True)))

    return rollout.step(step, inputs, (call.module, fixed))


def replacements(
    sampler: str,
    denoiser: str,
    denoiser_of: Callable[[Call], Any],
    varying: tuple[str, ...],
    *reads: str,
) -> list[Replacement]:
    """`varying` names the denoiser's arguments that change from step to step.

    `denoiser_of` finds what a call of the sampler will call in each step. The sampler, which
    `reads` may name more modules of, must write to none of the other arguments.
    """
    modules = *(target.rsplit(".", 2)[0] for target in (sampler, denoiser)), *reads
    sample = functools.partial(_sample, denoiser_of=denoiser_of)
    step = functools.partial(_denoise, varying=varying)
    return [
        Replacement(_NAME, Role.SAMPLING, sampler, sample, modules),
        Replacement(_NAME, Role.SAMPLING, denoiser, step, modules),
    ]
