"""Boltz's diffusion on attnjit."""

from attnjit.torch._patching import diffusion

REPLACEMENTS = tuple(
    replacement
    for module in ("boltz.model.modules.diffusionv2", "boltz.model.modules.diffusion")
    for replacement in diffusion.replacements(
        f"{module}.AtomDiffusion.sample",
        f"{module}.DiffusionModule.forward",
        lambda call: call.module.score_model,
        ("r_noisy", "times"),
    )
)
