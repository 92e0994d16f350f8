"""OpenDDE, which descends from Protenix."""

from attnjit._models import Model

MODEL = Model(
    title="OpenDDE",
    versions="2.0.1",
    triggers=("opendde.model.opendde",),
)
