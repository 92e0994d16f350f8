"""ESMFold and ESMFold2, as Hugging Face's `transformers` has them."""

from attnjit._models import Model

MODEL = Model(
    title="ESMFold",
    versions="5.27",
    triggers=(
        "transformers.models.esm.modeling_esmfold",
        "transformers.models.esmfold2.modeling_esmfold2",
    ),
    waits_for_import=True,
)
