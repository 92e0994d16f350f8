"""The error and the time of one call, for the checks that run inside a job."""

import math
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from attnjit.torch import _nested

# A replacement gives way only to a clear win, so that noise decides nothing.
_CLEAR_RATIO = 1.25
_CLEAR_SECONDS = 2e-4
_RUNS = 3


def relative_error(found: Any, expected: Any) -> float:
    """The largest over the tensors of two like results. Anything not finite gives infinity."""
    errors = []
    for one, other in zip(_nested.find(Tensor, found), _nested.find(Tensor, expected), strict=True):
        distance = float(torch.dist(one.float(), other.float()))
        errors.append(distance and distance / max(float(other.float().norm()), math.ulp(0)))
    return max(error if math.isfinite(error) else math.inf for error in errors)


def timed(function: Callable[[], Any], device: torch.device) -> tuple[Any, float]:
    """The result, and the seconds until the device has it."""
    wait = torch.get_device_module(device).synchronize
    wait(device)
    start = time.perf_counter()
    result = function()
    wait(device)
    return result, time.perf_counter() - start


def best_time(
    prepare: Callable[[], Callable[[], Any]], device: torch.device, enough: float = 0.0
) -> float:
    """The least of a few runs of what `prepare` gives. A run of under `enough` seconds is the last.

    The first run may load kernels, and any may wait for another process's turn on the GPU.
    """
    best = math.inf
    for _ in range(_RUNS):
        best = min(best, timed(prepare(), device)[1])
        if best < enough:
            break
    return best


def clear_win(seconds: float) -> float:
    """The time that a rival has to beat, to take the place of what needs `seconds`."""
    return (seconds - _CLEAR_SECONDS) / _CLEAR_RATIO
