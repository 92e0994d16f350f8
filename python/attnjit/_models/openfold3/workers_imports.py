"""Imported by the fork server that workers.py starts, and by nothing else."""

import contextlib
import importlib

from attnjit._speedups import garbage

# What a worker imports to read its dataset. The network is not among them.
_MODULES = (
    "openfold3.run_openfold",
    "openfold3.core.data.framework.data_module",
    "openfold3.projects.of3_all_atom.config.dataset_configs",
    "openfold3.core.runners.writer",
)

garbage.collect_rarely()
# An error here would end the server. A worker meets it again, and reports it as it always has.
with contextlib.suppress(Exception):
    for _module in _MODULES:
        importlib.import_module(_module)
# The command raises its limit on open files before its workers start, but after this server has.
with contextlib.suppress(Exception):
    importlib.import_module("openfold3.core.utils.script_utils").set_ulimits()
garbage.freeze_and_collect_as_usual()
