"""RosettaFold3, from the distribution `rc-foundry`."""

from attnjit._models import Model

MODEL = Model(
    title="RF3",
    versions="1.0.0",
    triggers=("rf3.model.RF3",),
)
