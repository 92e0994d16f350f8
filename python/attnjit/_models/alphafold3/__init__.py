"""AlphaFold3, and ColabFold's fork of it, which has the same package name."""

from attnjit._models import Model

# The fork is released too often to list, and computes other models too, so it is always checked.
# Only its atom_cross_attention of 3.1.21 is here: no check sees what that gives the atoms' stack.
_DIGESTS = {
    "alphafold3.model.atom_layout.atom_layout": "e928929b62c5",
    "alphafold3.model.components.haiku_modules": "22b4993e8574",
    "alphafold3.model.components.mapping": "216ab9188061",
    "alphafold3.model.features": "15f06088a551",
    "alphafold3.model.network.atom_cross_attention": "f1d7823843f4 c73bc222d9fc",
    "alphafold3.model.network.diffusion_head": "fb12466e4dbb",
    "alphafold3.model.network.diffusion_transformer": "20d1a106f3bc",
    "alphafold3.model.network.modules": "95dd3a730af3",
}

MODEL = Model(
    title="AlphaFold3",
    versions="3.0.4",
    triggers=("alphafold3.model.model",),
    digests=_DIGESTS,
    framework="jax",
    waits_for_import=True,
)
