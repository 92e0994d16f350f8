"""Times a model's whole network, so that the closing line can tell it from the start-up."""

from collections.abc import Callable
from typing import Any

import torch

from attnjit import _ledger
from attnjit.torch._patching.replacement import Call, Replacement, Role


def _note_versions(entries: _ledger.Entries) -> None:
    versions = {"torch": torch.__version__, "hip": torch.version.hip, "cuda": torch.version.cuda}
    entries.versions |= {name: str(version) for name, version in versions.items() if version}
    if torch.cuda.is_initialized():
        entries.gpus.append(torch.cuda.get_device_name())


def timed(call: Call) -> Any:
    """It is the host's time. The models wait for the GPU in each step of diffusion."""
    if torch.compiler.is_compiling():
        return call.stock(call.module, **call.options)
    if not _ledger.entries.start_up_seconds:
        _note_versions(_ledger.entries)
    with _ledger.timing_network():
        return call.stock(call.module, **call.options)


def replacement(target: str, run: Callable[[Call], Any] = timed) -> Replacement:
    return Replacement("network", Role.NETWORK, target, run)
