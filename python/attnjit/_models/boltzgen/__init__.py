"""BoltzGen."""

from attnjit._models import Model

MODEL = Model(
    title="BoltzGen",
    versions="0.3.2",
    triggers=("boltzgen.model.models.boltz",),
)
