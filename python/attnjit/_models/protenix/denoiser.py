"""Protenix's diffusion on attnjit."""

import dataclasses
from typing import Any

from attnjit.torch._patching import diffusion
from attnjit.torch._patching.replacement import Call, Keep, Replacement, Role


def _conditioning(call: Call) -> Any:
    """In a rollout all samples have one noise level, so one's conditioning serves them all."""
    noise = call.options["t_hat_noise_level"]
    if not diffusion.in_rollout() or noise.stride(-1) != 0:
        return Keep(None)
    options = call.options | {"t_hat_noise_level": noise[..., :1]}
    return dataclasses.replace(call, options=options).run_stock()


_MODEL = "protenix.model"
_PRIMITIVES = f"{_MODEL}.modules.primitives"
_DIFFUSION = f"{_MODEL}.modules.diffusion"

REPLACEMENTS = (
    Replacement(
        "diffusion conditioning",
        Role.SAMPLING,
        f"{_DIFFUSION}.DiffusionConditioning.forward",
        _conditioning,
        (f"{_MODEL}.modules.transformer", _PRIMITIVES),
    ),
    *diffusion.replacements(
        f"{_MODEL}.protenix.Protenix.sample_diffusion",
        f"{_DIFFUSION}.DiffusionModule.forward",
        lambda call: call.options.get("denoise_net"),
        ("x_noisy", "t_hat_noise_level"),
        f"{_MODEL}.generator",
    ),
)
