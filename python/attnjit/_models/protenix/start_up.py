"""Shortens Protenix's start-up."""

import functools
import sys
from typing import Any

from attnjit._models.protenix import MODEL
from attnjit._speedups import Command, loading

COMMAND = Command("protenix", "pred", ("runner.batch_inference",), "runner.batch_inference")


def after_import(module: str) -> None:
    if module == "runner.inference":
        _put_off_draws()


def _put_off_draws() -> None:
    """Its runner's constructor builds the network, moves it to the GPU, and fills it."""
    runner: Any = getattr(sys.modules["runner.inference"], "InferenceRunner", None)
    if runner is None:
        return
    own = runner.__init__
    modules = "protenix.model.triangular.layers", "protenix.model.modules.primitives"

    @functools.wraps(own)
    def construct(*arguments: Any, **options: Any) -> None:
        with loading.putting_off(MODEL, *modules):
            own(*arguments, **options)

    runner.__init__ = construct
