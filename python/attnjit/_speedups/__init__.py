"""Shortens what a model's command spends outside its network, and changes none of its results.

The import hook calls `before_import` and `after_import`. Neither imports PyTorch before the job.
Skipping the draws is safe in any program. The rest relies on knowing the whole program, and so
applies only to a model's own command for prediction.
"""

import importlib
import os
import sys

from attnjit import _parts
from attnjit._speedups import filling, garbage, known, teardown

# By package: the script, its subcommand, and the modules that say what that does.
_COMMANDS = {
    "boltz": ("boltz", "predict", ["boltz.main"]),
    "protenix": ("protenix", "pred", ["runner.batch_inference"]),
    "openfold3": (
        "run_openfold",
        "predict",
        [
            "openfold3.run_openfold",
            "openfold3.entry_points.experiment_runner",
            "openfold3.core.data.framework.data_module",
            "openfold3.core.runners.writer",
            "openfold3.core.utils.script_utils",
        ],
    ),
}
_LAST_IMPORTS = {
    "boltz": "boltz.main",
    "protenix": "runner.batch_inference",
    "openfold3": "openfold3.entry_points.experiment_runner",
}
_command: str | None = None  # the package whose command this process is


def _is_wanted() -> bool:
    try:
        return "start-up" not in _parts.kept_by_variable()
    except ValueError:  # which the patch reports
        return False


def _is_command(package: str, site: str) -> bool:
    script, subcommand, modules = _COMMANDS[package]
    # multiprocessing gives its children their parent's sys.argv, but not its sys.orig_argv.
    return (
        sys.orig_argv[-len(sys.argv) :] == sys.argv
        and os.path.basename(sys.argv[0]).removesuffix(".py") == script
        and sys.argv[1:2] == [subcommand]
        and not {"-h", "--help"} & set(sys.argv)
        and all(known.is_known(module, site) for module in modules)
    )


def before_import(package: str, site: str) -> None:
    """Called when the job first looks for a model's package, which lies in the folder `site`."""
    global _command
    if not _is_wanted() or not _is_command(package, site):
        return
    _command = package
    garbage.collect_rarely()
    if package == "openfold3":
        importlib.import_module("attnjit._speedups.workers").start_server()


def after_import(module: str) -> None:
    """Called when one of the hook's SPED_UP modules has been imported."""
    if not _is_wanted():
        return
    if module.startswith("boltz.model."):
        importlib.import_module("attnjit._speedups.loading").speed_up_boltz()
    elif module == "runner.inference":
        importlib.import_module("attnjit._speedups.loading").speed_up_protenix()
    elif _command and module == _LAST_IMPORTS[_command]:
        garbage.freeze_and_collect_as_usual()
        if _command in ("boltz", "openfold3"):
            teardown.drop_weights_after_prediction()
            filling.fill_without_copies()
        if _command == "openfold3":
            importlib.import_module("attnjit._speedups.loading").speed_up_openfold3()
            importlib.import_module("attnjit._speedups.writing").write_in_background()
