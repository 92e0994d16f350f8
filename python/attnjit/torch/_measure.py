"""The error and the time of one call, for the checks that run inside a job."""

import math
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from attnjit.torch import _nested

Prepare = Callable[[], Callable[[], Any]]
"""Gives a function to time, and does first what is not to be timed."""

# A replacement gives way only to a clear win, so that noise decides nothing.
_CLEAR_RATIO = 1.25
_CLEAR_SECONDS = 2e-4
_RUNS = 3
_CONFIRMATIONS = 4


def relative_error(found: Any, expected: Any) -> float:
    """The largest over the tensors of two like results. Anything not finite gives infinity."""
    errors = []
    for one, other in zip(_nested.find(Tensor, found), _nested.find(Tensor, expected), strict=True):
        distance = float(torch.dist(one.float(), other.float()))
        errors.append(distance and distance / max(float(other.float().norm()), math.ulp(0)))
    return max(error if math.isfinite(error) else math.inf for error in errors)


def timed(function: Callable[[], Any], device: torch.device) -> tuple[Any, float]:
    """The result, and its seconds. Events leave out the wait for another process's turn."""
    if device.type != "cuda":
        began = time.perf_counter()
        return function(), time.perf_counter() - began
    stream = torch.cuda.current_stream(device)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    stream.synchronize()  # so that the host's time counts too
    start.record(stream)
    result = function()
    end.record(stream)
    end.synchronize()
    return result, start.elapsed_time(end) / 1e3


def best_time(prepare: Prepare, device: torch.device, enough: float = 0.0) -> float:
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


def loses_every_time(ours: Prepare, rival: Prepare, seconds: float, device: torch.device) -> bool:
    """Whether each of a few more runs of the rival clearly beats our best, so far `seconds`.

    They take turns, so that whatever else keeps the GPU busy hits both.
    """
    slowest_rival = 0.0
    for _ in range(_CONFIRMATIONS):
        seconds = min(seconds, timed(ours(), device)[1])
        slowest_rival = max(slowest_rival, timed(rival(), device)[1])
        if slowest_rival >= clear_win(seconds):
            return False
    return True
