"""Captures a function's launches as a graph, on CUDA and on ROCm."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

Streams = Sequence[torch.cuda.Stream]

_STREAMS = 1 if torch.version.hip else 5  # whether ROCm gains from branches has not been timed

_failed: list[torch.cuda.CUDAGraph] = []  # PyTorch's allocators keep pointers to these


@functools.cache
def _side_streams(device: torch.device) -> list[torch.cuda.Stream]:
    """The same for all captures, since PyTorch keeps a BLAS workspace for each stream for good."""
    return [torch.cuda.Stream(device) for _ in range(_STREAMS)]


def _forked(function: Callable[[Streams], Any], streams: Streams) -> Any:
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
            function()
        finally:
            torch.cuda.set_sync_debug_mode(before)
    if any("called a synchronizing" in str(warning.message) for warning in caught):
        raise RuntimeError("an operator waits for the GPU")


def _recover(graph: torch.cuda.CUDAGraph, device: torch.device, pool: Any) -> None:
    """A capture that cannot end leaves the allocator and the random generator capturing."""
    _failed.append(graph)
    with contextlib.suppress(RuntimeError, AttributeError):
        torch._C._cuda_endAllocateToPool(device.index, pool)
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
        return graph, function()
    finally:
        try:
            graph.capture_end()
        except RuntimeError:
            _recover(graph, device, pool)
            raise


def capture(function: Callable[[Streams], Any], device: torch.device) -> Callable[[], Any]:
    """Gives a function that replays this one into the same tensors, or raises RuntimeError."""
    with torch.cuda.device(device):
        streams = _side_streams(device)
        side, main = streams[0], torch.cuda.current_stream()
        forked = functools.partial(_forked, function, streams)
        side.wait_stream(main)
        try:
            with torch.cuda.stream(side):
                _warm_up(forked)
                torch.cuda.empty_cache()  # the graph's own pool cannot draw on cached blocks
                graph, result = _capture(forked, device)
        finally:
            main.wait_stream(side)

    def replay() -> Any:
        graph.replay()
        return result

    vars(replay)["captured"] = function  # the graph reads its tensors
    return replay
