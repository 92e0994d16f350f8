"""Finds where each model builds its network and loads its checkpoint, and puts off draws there.

Anywhere else, as in training from scratch, the weights are drawn as always.
"""

import contextlib
import functools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attnjit._speedups import known

if TYPE_CHECKING:
    from attnjit._speedups.draws import DeferredDraws

_INITIALISER = "trunc_normal_init_"


@contextlib.contextmanager
def _putting_off(home: str, *importers: str) -> Iterator[None]:
    """`home` is the module that defines the initialiser. `importers` import it by name."""
    deferred = _deferred_draws(home)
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


def _deferred_draws(home: str) -> "DeferredDraws | None":
    """None unless the initialiser is the one that we know, and all works here as we expect."""
    with contextlib.suppress(Exception):
        from attnjit._speedups import draws  # imports PyTorch

        names = vars(sys.modules[home])
        initialiser = names[_INITIALISER]
        path = initialiser.__code__.co_filename
        if path == names["__file__"] and known.is_known_file(home, Path(path)):
            return draws.DeferredDraws(initialiser) if draws.can_defer(initialiser) else None
    return None


@functools.cache  # Boltz has two models
def speed_up_boltz() -> None:
    """In `load_from_checkpoint`, Lightning's `_load_state` builds the module and then fills it."""
    saving: Any = sys.modules.get("pytorch_lightning.core.saving")
    if not (own := getattr(saving, "_load_state", None)):
        return

    @functools.wraps(own)
    def load_state(cls: type, /, *arguments: Any, **options: Any) -> Any:
        if not any(base.__module__.startswith("boltz.") for base in cls.__mro__):
            return own(cls, *arguments, **options)
        with _putting_off("boltz.model.layers.initialize"):
            return own(cls, *arguments, **options)

    saving._load_state = load_state


def speed_up_protenix() -> None:
    """Its runner's constructor builds the network, moves it to the GPU, and fills it."""
    runner: Any = getattr(sys.modules["runner.inference"], "InferenceRunner", None)
    if runner is None:
        return
    own = runner.__init__

    @functools.wraps(own)
    def construct(*arguments: Any, **options: Any) -> None:
        with _putting_off("protenix.model.triangular.layers", "protenix.model.modules.primitives"):
            own(*arguments, **options)

    runner.__init__ = construct


def speed_up_openfold3() -> None:
    """Its runner's `setup` builds the network and fills it. It skips SciPy's draws by itself."""
    runner = sys.modules["openfold3.entry_points.experiment_runner"].InferenceExperimentRunner
    own = runner.setup

    @functools.wraps(own)
    def setup(*arguments: Any, **options: Any) -> None:
        from attnjit._speedups import draws  # imports PyTorch

        watch: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        with contextlib.suppress(Exception):
            if draws.can_defer(None):
                watch = draws.DeferredDraws(None).watching()
        with watch:
            own(*arguments, **options)

    runner.setup = setup
