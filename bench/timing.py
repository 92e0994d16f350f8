"""Times a function on the GPU, apart from the time that it takes the host to enqueue it."""

import dataclasses
import math
import os
import statistics
import time
from collections.abc import Callable

import torch

# A kernel is timed with its built-in tile, and not while other tiles are being tried.
os.environ.setdefault("ATTNJIT_TUNE", "0")

_CLOCK_HZ = 2.2e9  # above any GPU's clock, so a spin lasts at least as long as asked
_SAMPLE_SECONDS = 1e-3


@dataclasses.dataclass
class Timing:
    ms: float
    peak_bytes: int  # above what was allocated before the call


def _sample(run: Callable[[], object], calls: int, head_start: float) -> tuple[float, float]:
    """Seconds per call on the GPU and on the host. The GPU first spins, so it is never starved."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda._sleep(int(head_start * _CLOCK_HZ))
    start.record()
    began = time.perf_counter()
    for _ in range(calls):
        run()
    host = time.perf_counter() - began
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / calls, host / calls


def measure(run: Callable[[], object], seconds: float) -> Timing:
    """Medians over about `seconds`, and over three samples at least. `run` must be warm."""
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    device, host = _sample(run, 1, 1e-3)
    peak = torch.cuda.max_memory_allocated() - before

    calls = min(20, math.ceil(_SAMPLE_SECONDS / device))
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(samples) < 3 or time.perf_counter() < deadline:
        device, host = _sample(run, calls, 1.5 * host * calls + 1e-4)
        samples.append(device)
    return Timing(1e3 * statistics.median(samples), peak)


def sustain(run: Callable[[], object], seconds: float) -> Timing:
    """Calls with no pause for about `seconds`, and gives the mean of their second half.

    By then the card has reached its power limit. A call must take the host less than the GPU.
    """
    paused = measure(run, 0)
    calls = math.ceil(1e3 * seconds / 2 / paused.ms)
    for _ in range(calls):
        run()
    return Timing(1e3 * _sample(run, calls, 0)[0], paused.peak_bytes)
