"""Shortens what a model's command spends outside its network, and changes none of its results.

The import hook calls `before_import` and `after_import`. Neither imports PyTorch before the job.
Skipping the draws is safe in any program. The rest relies on knowing the whole program, and so
applies only to a model's own command for prediction.
"""

import dataclasses
import os
import sys
from collections.abc import Callable
from pathlib import Path

from attnjit import _models, _parts
from attnjit._speedups import garbage


@dataclasses.dataclass(frozen=True)
class Command:
    """A model's command for prediction: the `COMMAND` of its `start_up.py`."""

    script: str
    subcommand: str
    modules: tuple[str, ...]
    """Those that say what it does, and so must be known."""
    last_import: str
    before_imports: Callable[[], None] = lambda: None
    after_imports: Callable[[], None] = lambda: None


_running: Command | None = None  # the one that this process is


def _is_wanted() -> bool:
    try:
        return "start-up" not in _parts.kept_by_variable()
    except ValueError:  # which the patch reports
        return False


def _is_running(command: Command, model: _models.Model, site: str) -> bool:
    def is_known(module: str) -> bool:
        return model.knows(module, Path(site, *module.split(".")).with_suffix(".py"))

    # multiprocessing gives its children their parent's sys.argv, but not its sys.orig_argv.
    return (
        sys.orig_argv[-len(sys.argv) :] == sys.argv
        and os.path.basename(sys.argv[0]).removesuffix(".py") == command.script
        and sys.argv[1:2] == [command.subcommand]
        and not {"-h", "--help"} & set(sys.argv)
        and all(map(is_known, command.modules))
    )


def before_import(package: str, site: str) -> None:
    """Called when the job first looks for a model's package, which lies in the folder `site`."""
    global _running
    command: Command = _models.module(package, "start_up").COMMAND
    if _is_wanted() and _is_running(command, _models.model(package), site):
        _running = command
        garbage.collect_rarely()
        command.before_imports()


def after_import(package: str, module: str) -> None:
    """Called when a module that the model's `start_up.txt` lists has been imported."""
    if not _is_wanted():
        return
    _models.module(package, "start_up").after_import(module)
    if _running and module == _running.last_import:
        garbage.freeze_and_collect_as_usual()
        _running.after_imports()
