"""OpenFold 2, whose triangle layers `fair-esm`'s ESMFold uses too."""

from attnjit._models import Model

MODEL = Model(
    title="OpenFold",
    versions="2",
    triggers=("openfold.model.triangular_multiplicative_update",),
    waits_for_import=True,
)
