"""OpenFold3's diffusion on attnjit."""

from attnjit.torch._patching import diffusion

_DIFFUSION = "openfold3.core.model.structure.diffusion_module"

REPLACEMENTS = (
    *diffusion.replacements(
        f"{_DIFFUSION}.SampleDiffusion.forward",
        f"{_DIFFUSION}.DiffusionModule.forward",
        lambda call: call.module.diffusion_module,
        ("xl_noisy", "t"),
    ),
)
