"""ColabDesign, whose copy of AlphaFold2 the first BindCraft designs with."""

from attnjit._models import Model

MODEL = Model(
    title="ColabDesign",
    versions="1.1.3",
    triggers=("colabdesign.af.alphafold.model.modules",),
    digests={
        "colabdesign.af.alphafold.model.modules": "6032b2f08bb3",
        "colabdesign.af.alphafold.model.common_modules": "684bec1979f7",
        "colabdesign.af.alphafold.model.mapping": "3fee4b3e1f25",
    },
    waits_for_import=True,
    framework="jax",
)
