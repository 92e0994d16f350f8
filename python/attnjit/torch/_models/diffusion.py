"""Lets a model's sampler run as it is, and serves the denoiser's calls inside it from a tape."""

import contextvars
import functools
from typing import Any

import torch
from torch import Tensor

from attnjit.torch import _attention
from attnjit.torch._models.layer import Call, Keep, Layer
from attnjit.torch._replay.rollout import Rollout

_NAME = "diffusion"
_rollout: contextvars.ContextVar[Rollout | None] = contextvars.ContextVar("rollout", default=None)


def in_rollout() -> bool:
    return not torch.compiler.is_compiling() and _rollout.get() is not None


def _sample(call: Call) -> Any:
    if torch.compiler.is_compiling() or call.module.training:
        return Keep(None)
    with Rollout(_NAME, call.verify) as rollout:
        token = _rollout.set(rollout)
        try:
            return call.stock(call.module, **call.options)
        finally:
            _rollout.reset(token)


def _has_hooks(denoiser: torch.nn.Module) -> bool:
    inner = (module for module in denoiser.modules() if module is not denoiser)
    return any(module._forward_hooks or module._forward_pre_hooks for module in inner)


def _denoise(call: Call, varying: tuple[str, ...]) -> Any:
    rollout = _rollout.get() if in_rollout() else None
    if rollout is None:
        return Keep(None)
    inputs = [call.options[name] for name in varying]
    if not _attention.on_gpu(inputs[0]):
        return Keep("it is not on a GPU")
    if torch.is_grad_enabled():
        return Keep("it needs gradients")
    if rollout.is_new and _has_hooks(call.module):
        return Keep("a layer inside it has a hook, which a replay would skip")
    fixed = {name: value for name, value in call.options.items() if name not in varying}

    def step(*tensors: Tensor) -> Any:
        return call.stock(call.module, **fixed, **dict(zip(varying, tensors, strict=True)))

    return rollout.step(step, inputs, (call.module, fixed))


def layers(sampler: str, denoiser: str, varying: tuple[str, ...], *reads: str) -> list[Layer]:
    """`varying` names the denoiser's arguments that change from step to step.

    The sampler, which `reads` may name more modules of, must write to none of the others.
    """
    modules = *(target.rsplit(".", 2)[0] for target in (sampler, denoiser)), *reads
    step = functools.partial(_denoise, varying=varying)
    return [
        Layer(_NAME, sampler, _sample, modules, checked=False),
        Layer(_NAME, denoiser, step, modules, checked=False),
    ]
