"""Runs the steps of a split tape."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit.torch import _nested
from attnjit.torch._replay.hoist import Split
from attnjit.torch._replay.tape import Buffer, Step, Tape, View, geometry

Memory = dict[Buffer, Tensor]
Schedule = list[tuple[Step, list[Buffer]]]  # each step, and the buffers that it is the last to use


class ShapeChanged(RuntimeError):
    """A result's shape depends on the values of a call's inputs."""


def _schedule(steps: Sequence[Step], keep: Collection[Buffer]) -> Schedule:
    seen, schedule = set(keep), []
    for step in reversed(steps):
        last = {buffer for buffer in (*step.reads, *step.writes) if buffer not in seen}
        seen |= last
        schedule.append((step, list(last)))
    return schedule[::-1]


def _tensors(value: Any, memory: Memory) -> Any:
    def tensor(view: View) -> Tensor:
        outside = view.buffer.outside
        base = memory[view.buffer] if outside is None else outside
        return base if geometry(base) == view.geometry else base.as_strided(*view.geometry)

    return _nested.replace(View, tensor, value)


def _run_step(step: Step, memory: Memory) -> None:
    arguments, options = _tensors((step.arguments, step.options), memory)
    if step.operator is torch.ops.aten.segment_reduce.default:
        options["unsafe"] = True  # its check of the lengths, passed when recorded, waits for the GPU
    results = _nested.find(Tensor, step.operator(*arguments, **options))
    for view, tensor in zip(step.results, results, strict=True):
        if geometry(tensor) != view.geometry:
            raise ShapeChanged(f"the result of {step.operator} changes its shape between steps")
        memory[view.buffer] = tensor


def _run(schedule: Schedule, memory: Memory) -> Memory:
    # The casts that autocast made are on the tape.
    with torch.inference_mode(), torch._C._DisableAutocast():
        for step, finished in schedule:
            _run_step(step, memory)
            for buffer in finished:
                memory.pop(buffer, None)
    return memory


class Program:
    """Computes the recorded call's output from what its input tensors hold now."""

    def __init__(self, tape: Tape, split: Split) -> None:
        self._output = tape.output
        self._held = _run(_schedule(split.once, split.held), {})
        outputs = [view.buffer for view in _nested.find(View, tape.output)]
        self._each = _schedule(split.each, outputs)

    def __call__(self) -> Any:
        return _tensors(self._output, _run(self._each, dict(self._held)))
