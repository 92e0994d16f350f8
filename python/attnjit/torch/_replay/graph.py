"""Captures a function's launches as a graph, where graphs are known to be sound.

PyTorch gives memory back to the driver after a wait for the one stream that allocated it. Here
other streams read it too, so the whole device is waited for before anything is let go.
"""

import contextlib
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

Streams = Sequence[torch.cuda.Stream]
Function = Callable[[Streams], tuple[Any, Any]]
"""Gives its result, and the tensors that its streams may still read."""

_STREAMS = 5

_failed: list[torch.cuda.CUDAGraph] = []  # PyTorch's allocators keep pointers to these


def _caches_memory(device: torch.device) -> bool:
    """Only the caching allocator keeps a graph's memory for it. There are many ways to swap it."""
    if torch.cuda.get_allocator_backend() != "native":
        return False
    try:
        before = torch.cuda.memory_stats(device).get("allocation.all.allocated", 0)
        torch.empty(1, device=device)
        return bool(torch.cuda.memory_stats(device).get("allocation.all.allocated", 0) > before)
    except RuntimeError:  # a plugged-in allocator has no statistics
        return False


def objection(device: torch.device) -> str | None:
    """Why this process must use no graph."""
    # Replay is reported to corrupt results and kill jobs on HIP 7.0 to 7.2: ROCm/clr issue 279,
    # ROCm/hip issues 3887 and 3902. No version has been seen to be sound with this code.
    if torch.version.hip:
        return f"they are not known to be sound on HIP {torch.version.hip}"
    return None if _caches_memory(device) else "PyTorch's caching allocator is not in use"


def release_memory(device: torch.device) -> None:
    with torch.cuda.device(device):
        torch.cuda.synchronize()
        torch.cuda.empty_cache()


@functools.cache
def _side_streams(device: torch.device) -> list[torch.cuda.Stream]:
    """The same for all captures, since PyTorch keeps a BLAS workspace for each stream for good."""
    return [torch.cuda.Stream(device) for _ in range(_STREAMS)]


def _forked(function: Function, streams: Streams) -> tuple[Any, Any]:
    """The first stream is the current one. The others start with it, and it ends with them."""
    first, *others = streams
    for stream in others:
        stream.wait_stream(first)
    try:
        return function(streams)
    finally:
        torch.cuda.set_stream(first)
        for stream in others:
            first.wait_stream(stream)


def _warm_up(function: Callable[[], Any]) -> None:
    """Loads what a capture cannot, and raises if the function waits for the GPU."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            in_use = function()
        finally:  # an exception holds the function's tensors until then
            torch.cuda.set_sync_debug_mode(before)
            torch.cuda.synchronize()
    del in_use
    if any("called a synchronizing" in str(warning.message) for warning in caught):
        raise RuntimeError("an operator waits for the GPU")


def _recover(graph: torch.cuda.CUDAGraph, device: torch.device, pool: Any) -> None:
    """A capture that cannot end leaves the allocator and the random generator capturing."""
    _failed.append(graph)
    end = getattr(torch._C, "_cuda_endAllocateToPool", None)  # its name from PyTorch 2.8 on
    with contextlib.suppress(RuntimeError):  # newer ones have ended it themselves
        (end or torch._C._cuda_endAllocateCurrentStreamToPool)(device.index, pool)
        torch._C._cuda_releasePool(device.index, pool)
    other = torch.cuda.CUDAGraph()
    other.capture_begin(capture_error_mode="relaxed")
    torch.zeros(1, device=device)
    other.capture_end()


def _capture(function: Callable[[], Any], device: torch.device) -> tuple[torch.cuda.CUDAGraph, Any]:
    graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
    # Relaxed, because other threads go on loading data and kernels.
    graph.capture_begin(pool, capture_error_mode="relaxed")
    try:
        return graph, function()[0]
    finally:
        try:
            graph.capture_end()
        except RuntimeError:
            _recover(graph, device, pool)
            raise


def capture(function: Function, device: torch.device) -> Callable[[], Any]:
    """Gives a function that replays this one into the same tensors, or raises RuntimeError.

    Wait for the device before dropping that function: its memory belongs to other streams.
    """
    with torch.cuda.device(device):
        streams = _side_streams(device)
        side, main = streams[0], torch.cuda.current_stream()
        forked = functools.partial(_forked, function, streams)
        side.wait_stream(main)
        try:
            with torch.cuda.stream(side):
                _warm_up(forked)
                release_memory(device)  # the graph's own pool cannot draw on cached blocks
                graph, result = _capture(forked, device)
        finally:
            main.wait_stream(side)

    def replay() -> Any:
        graph.replay()
        return result

    vars(replay)["captured"] = function  # the graph reads its tensors
    return replay
