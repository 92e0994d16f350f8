"""ESMFold2, as EvolutionaryScale's `esm` has it. Meta's `fair-esm` has the same name."""

from attnjit._models import Model

MODEL = Model(
    title="ESMFold2",
    versions="3.5.1",
    triggers=("esm.models.esmfold2.model", "esm.models.esmfold2.experimental"),
    waits_for_import=True,
)
