"""Shortens Boltz's start-up."""

import functools
import sys
from typing import Any

from attnjit._models.boltz import MODEL
from attnjit._speedups import Command, filling, loading, teardown


def _in_command() -> None:
    teardown.drop_weights_after_prediction()
    filling.fill_without_copies()


# boltz-community imports its networks only once the command runs.
COMMAND = Command(
    "boltz", "predict", ("boltz.main",), MODEL.triggers[-1], after_imports=_in_command
)


def after_import(module: str) -> None:
    if module in MODEL.triggers:
        put_off_draws()


@functools.cache  # there are two networks
def put_off_draws() -> None:
    """In `load_from_checkpoint`, Lightning's `_load_state` builds the module and then fills it."""
    saving: Any = sys.modules.get("pytorch_lightning.core.saving")
    if not (own := getattr(saving, "_load_state", None)):
        return

    @functools.wraps(own)
    def load_state(cls: type, /, *arguments: Any, **options: Any) -> Any:
        if not any(base.__module__.startswith("boltz.") for base in cls.__mro__):
            return own(cls, *arguments, **options)
        with loading.putting_off(MODEL, "boltz.model.layers.initialize"):
            return own(cls, *arguments, **options)

    saving._load_state = load_state
