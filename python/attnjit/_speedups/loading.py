"""Puts off draws while a model builds its network and loads its checkpoint.

Anywhere else, as in training from scratch, the weights are drawn as always.
"""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from attnjit._models import Model

if TYPE_CHECKING:
    from attnjit._speedups.draws import DeferredDraws

_INITIALISER = "trunc_normal_init_"


@contextlib.contextmanager
def putting_off(model: Model, home: str, *importers: str) -> Iterator[None]:
    """`home` is the module that defines the initialiser. `importers` import it by name."""
    deferred = _deferred_draws(model, home)
    if deferred is None:
        yield
        return
    modules = (vars(sys.modules[name]) for name in (home, *importers) if name in sys.modules)
    namespaces = [names for names in modules if names.get(_INITIALISER) is deferred.initialiser]
    for names in namespaces:
        names[_INITIALISER] = deferred.initialise
    try:
        with deferred.watching():
            yield
    finally:
        for names in namespaces:
            names[_INITIALISER] = deferred.initialiser


def _deferred_draws(model: Model, home: str) -> "DeferredDraws | None":
    """None unless the initialiser is the one that we know, and all works here as we expect."""
    with contextlib.suppress(Exception):
        from attnjit._speedups import draws  # imports PyTorch

        names = vars(sys.modules[home])
        initialiser = names[_INITIALISER]
        path = initialiser.__code__.co_filename
        if path == names["__file__"] and model.knows(home, Path(path)):
            return draws.DeferredDraws(initialiser) if draws.can_defer(initialiser) else None
    return None


def putting_off_pytorchs_own() -> contextlib.AbstractContextManager[None]:
    """For a model that has no initialiser of its own to put off."""
    with contextlib.suppress(Exception):
        from attnjit._speedups import draws  # imports PyTorch

        if draws.can_defer(None):
            return draws.DeferredDraws(None).watching()
    return contextlib.nullcontext()
