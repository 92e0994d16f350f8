"""IntelliFold's PyTorch model. The package's own command runs on JAX."""

from attnjit._models import Model

MODEL = Model(
    title="IntelliFold",
    versions="2.0.4",
    triggers=("intellifold.openfold.model.model",),
    waits_for_import=True,
)
