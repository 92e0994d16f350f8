"""Runs the steps of a split tape."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit.torch import _nested
from attnjit.torch._replay.hoist import Split
from attnjit.torch._replay.schedule import Slot, schedule
from attnjit.torch._replay.tape import Buffer, Step, Tape, View, geometry

Memory = dict[Buffer, Tensor]


class ShapeChanged(RuntimeError):
    """A result's shape depends on the values of a call's inputs."""


def _tensors(value: Any, memory: Memory) -> Any:
    def tensor(view: View) -> Tensor:
        outside = view.buffer.outside
        base = memory[view.buffer] if outside is None else outside
        return base if geometry(base) == view.geometry else base.as_strided(*view.geometry)

    return _nested.replace(View, tensor, value)


def _run_step(step: Step, memory: Memory) -> None:
    arguments, options = _tensors((step.arguments, step.options), memory)
    if step.operator is torch.ops.aten.segment_reduce.default:
        options["unsafe"] = (
            True  # its check of the lengths, passed when recorded, waits for the GPU
        )
    results = _nested.find(Tensor, step.operator(*arguments, **options))
    for view, tensor in zip(step.results, results, strict=True):
        if geometry(tensor) != view.geometry:
            raise ShapeChanged(f"the result of {step.operator} changes its shape between steps")
        memory[view.buffer] = tensor


def _run(slots: Sequence[Slot], memory: Memory, streams: Sequence[Any]) -> Memory:
    events = dict.fromkeys(other for slot in slots for other in slot.waits)
    # The casts that autocast made are on the tape.
    with torch.inference_mode(), torch._C._DisableAutocast():
        for index, slot in enumerate(slots):
            for buffer in slot.frees:
                del memory[buffer]
            if streams:
                torch.cuda.set_stream(streams[slot.stream])
            for other in slot.waits:
                streams[slot.stream].wait_event(events[other])
            _run_step(slot.step, memory)
            if index in events:
                events[index] = streams[slot.stream].record_event()
    return memory


class Program:
    """Computes the recorded call's output from what its input tensors hold now."""

    def __init__(self, tape: Tape, split: Split) -> None:
        self._output = tape.output
        made = _run(schedule(split.once, set(split.held)), {}, ())
        self._held = {buffer: made[buffer] for buffer in split.held}
        outputs = {view.buffer for view in _nested.find(View, tape.output)}
        self._slots = functools.cache(
            functools.partial(schedule, split.each, outputs, main=tape.inputs[0])
        )

    def __call__(self, streams: Sequence[Any] = ()) -> Any:
        """Runs on the current stream, or on these, which the caller starts and ends together."""
        slots = self._slots(len(streams) or 1)
        return _tensors(self._output, _run(slots, dict(self._held), streams))
