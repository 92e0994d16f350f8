"""BindCraft2, which has a copy of AlphaFold2. The first BindCraft uses ColabDesign's."""

from attnjit._models import Model

MODEL = Model(
    title="BindCraft",
    versions="2",
    triggers=("bindcraft.af.alphafold.model.modules",),
    waits_for_import=True,
    framework="jax",
)
