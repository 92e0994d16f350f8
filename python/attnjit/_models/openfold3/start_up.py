"""Shortens OpenFold3's start-up, and the pauses between its jobs."""

import functools
import sys
from typing import Any

from attnjit._speedups import Command, filling, loading, teardown

_RUNNER = "openfold3.entry_points.experiment_runner"


def _start_workers() -> None:
    from attnjit._models.openfold3 import workers  # which only the command needs

    workers.start_server()


def _in_command() -> None:
    from attnjit._models.openfold3 import writing  # imports the package

    teardown.drop_weights_after_prediction()
    filling.fill_without_copies()
    _put_off_draws()
    writing.write_in_background()


COMMAND = Command(
    script="run_openfold",
    subcommand="predict",
    modules=(
        "openfold3.run_openfold",
        _RUNNER,
        "openfold3.core.data.framework.data_module",
        "openfold3.core.runners.writer",
        "openfold3.core.utils.script_utils",
    ),
    last_import=_RUNNER,
    before_imports=_start_workers,
    after_imports=_in_command,
)


def after_import(module: str) -> None:
    """Nothing is safe to shorten in another program than its command."""


def _put_off_draws() -> None:
    """Its runner's `setup` builds the network and fills it. It skips SciPy's draws by itself."""
    runner = sys.modules[_RUNNER].InferenceExperimentRunner
    own = runner.setup

    @functools.wraps(own)
    def setup(*arguments: Any, **options: Any) -> None:
        with loading.putting_off_pytorchs_own():
            own(*arguments, **options)

    runner.setup = setup
