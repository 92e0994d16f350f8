"""Runs the steps of a split tape.

With no graph, as on ROCm, this loop is all of a step's time on the host. So whatever can be looked
up beforehand is.
"""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Sequence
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


def _tensor(view: View, memory: Memory) -> Tensor:
    outside = view.buffer.outside
    base = memory[view.buffer] if outside is None else outside
    return base if geometry(base) == view.geometry else base.as_strided(*view.geometry)


def _tensors(value: Any, memory: Memory) -> Any:
    return _nested.replace(View, lambda view: _tensor(view, memory), value)


@dataclasses.dataclass(slots=True)
class _Bound:
    """A step whose arguments that never change are tensors already."""

    function: Any
    arguments: list[Any]
    views: list[tuple[int, View]]
    """The arguments that are still to be looked up."""
    has_nested_views: bool
    options: dict[str, Any]
    step: Step

    @classmethod
    def of(cls, step: Step, held: Memory) -> "_Bound":
        def bind(view: View) -> Any:
            is_there = view.buffer.outside is not None or view.buffer in held
            return _tensor(view, held) if is_there else view

        arguments, options = _nested.replace(View, bind, (list(step.arguments), step.options))
        if step.operator is torch.ops.aten.segment_reduce.default:
            options["unsafe"] = True  # its check of the lengths, passed once, waits for the GPU
        views = [(i, value) for i, value in enumerate(arguments) if isinstance(value, View)]
        nested = len(_nested.find(View, (arguments, options))) > len(views)
        function = getattr(step.operator, "_op", step.operator)  # less one Python call
        return cls(function, arguments, views, nested, options, step)

    def run(self, memory: Memory) -> None:
        if self.has_nested_views:
            arguments, options = _tensors((self.arguments, self.options), memory)
        else:
            arguments, options = self.arguments.copy(), self.options
            for index, view in self.views:
                arguments[index] = _tensor(view, memory)
        result = self.function(*arguments, **options)
        tensors = (result,) if type(result) is Tensor else _nested.find(Tensor, result)
        for view, tensor in zip(self.step.results, tensors, strict=True):
            if geometry(tensor) != view.geometry:
                raise ShapeChanged(
                    f"the result of {self.step.operator} changes its shape between steps"
                )
            memory[view.buffer] = tensor


@contextlib.contextmanager
def _as_recorded() -> Iterator[None]:
    """The casts that autocast made are on the tape."""
    with torch.inference_mode(), torch._C._DisableAutocast():
        yield


class _Schedule:
    def __init__(self, slots: Sequence[Slot], held: Memory) -> None:
        with _as_recorded():
            self._slots = [(slot, _Bound.of(slot.step, held)) for slot in slots]
        self._awaited = {other for slot in slots for other in slot.waits}

    def run(self, memory: Memory, streams: Sequence[Any] = ()) -> Memory:
        events: dict[int, Any] = {}
        with _as_recorded():
            for index, (slot, bound) in enumerate(self._slots):
                if streams:
                    torch.cuda.set_stream(streams[slot.stream])
                    for other in slot.waits:
                        streams[slot.stream].wait_event(events[other])
                for buffer in slot.frees:  # whose readers its stream has now waited for
                    del memory[buffer]
                bound.run(memory)
                if index in self._awaited:
                    events[index] = streams[slot.stream].record_event()
        return memory


class Program:
    """Computes the recorded call's output from what its input tensors hold now."""

    def __init__(self, tape: Tape, split: Split) -> None:
        self._tape, self._steps = tape, split.each
        made = _Schedule(schedule(split.once, set(split.held)), {}).run({})
        self._held = {buffer: made[buffer] for buffer in split.held}
        self._schedules: dict[int, _Schedule] = {}

    def _schedule(self, streams: int) -> _Schedule:
        if streams not in self._schedules:
            outputs: Collection[Buffer] = {v.buffer for v in _nested.find(View, self._tape.output)}
            slots = schedule(self._steps, outputs, streams, self._tape.inputs[0])
            self._schedules[streams] = _Schedule(slots, self._held)
        return self._schedules[streams]

    def on_streams(self, streams: Sequence[Any]) -> tuple[Any, Memory]:
        """Runs on these, which the caller starts and ends together.

        Gives the output, and tensors which any of the streams may read until they have all ended.
        """
        memory = self._schedule(len(streams) or 1).run(dict(self._held), streams)
        return _tensors(self._tape.output, memory), memory

    def __call__(self) -> Any:
        """Runs on the current stream."""
        return self.on_streams(())[0]
