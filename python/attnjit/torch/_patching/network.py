"""Times a model's whole network, so that the closing line can tell it from the start-up."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from attnjit import _ledger
from attnjit.torch._patching.replacement import Call, Replacement, Role


def _age_of_process() -> float:
    fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    born = int(fields[19]) / os.sysconf("SC_CLK_TCK")
    return time.clock_gettime(time.CLOCK_BOOTTIME) - born


def _note_start(entries: _ledger.Entries) -> None:
    entries.start_up_seconds = _age_of_process()
    versions = {"torch": torch.__version__, "hip": torch.version.hip, "cuda": torch.version.cuda}
    entries.versions |= {name: str(version) for name, version in versions.items() if version}
    if torch.cuda.is_initialized():
        entries.gpus.append(torch.cuda.get_device_name())


def timed(call: Call) -> Any:
    """It is the host's time. The models wait for the GPU in each step of diffusion."""
    if torch.compiler.is_compiling():
        return call.stock(call.module, **call.options)
    entries, began = _ledger.entries, time.perf_counter()
    if not entries.start_up_seconds:
        _note_start(entries)
    try:
        return call.stock(call.module, **call.options)
    finally:
        entries.network_seconds += time.perf_counter() - began


def replacement(target: str, run: Callable[[Call], Any] = timed) -> Replacement:
    return Replacement("network", Role.NETWORK, target, run)
