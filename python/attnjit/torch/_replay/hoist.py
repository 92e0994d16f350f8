"""Sorts a tape's steps into those that can run once and those that each call needs."""

import dataclasses
from collections.abc import Iterable, Sequence

import torch

from attnjit.torch import _nested
from attnjit.torch._replay.tape import Buffer, Step, Tape, View


@dataclasses.dataclass
class Split:
    once: list[Step]
    each: list[Step]
    held: list[Buffer]
    """What `once` makes for `each`, in the order in which it is made."""


def _needed(steps: Sequence[Step], wanted: Iterable[Buffer]) -> list[Step]:
    live, needed = set(wanted), []
    for step in reversed(steps):
        if not live.isdisjoint(step.writes):
            needed.append(step)
            live.update(step.reads)
    return needed[::-1]


def varying_buffers(steps: Sequence[Step], seeds: Iterable[Buffer]) -> set[Buffer]:
    """The buffers that must be written anew in each call, if the seeds are."""
    last_write = {buffer: index for index, step in enumerate(steps) for buffer in step.writes}
    varying, count = set(seeds), -1
    while count != len(varying):
        count = len(varying)
        for index, step in enumerate(steps):
            if not (varying.isdisjoint(step.reads) and varying.isdisjoint(step.writes)):
                varying.update(step.writes)
                # A held buffer has its last contents, which this step must not see.
                varying.update(b for b in step.reads if last_write.get(b, index) > index)
    return varying


def objection(tape: Tape) -> str | None:
    varying = varying_buffers(tape.steps, tape.inputs)
    for step in tape.steps:
        if step.to_host and not varying.isdisjoint(step.reads):
            return f"Python reads a value that changes from step to step, in {step.operator}"
    return tape.objection


def _sized_by_values(tape: Tape) -> list[Buffer]:
    """Results whose shape may change with the inputs. Python may have read that shape alone."""
    varying = varying_buffers(tape.steps, tape.inputs)
    return [
        buffer
        for step in tape.steps
        if torch.Tag.dynamic_output_shape in getattr(step.operator, "tags", ())
        for buffer in step.writes
        if buffer in varying
    ]


def split(tape: Tape, budget: int) -> Split:
    """Holds at most `budget` bytes. Past that, the latest results are made in each call again."""
    outputs = [view.buffer for view in _nested.find(View, tape.output)]
    steps, seeds = _needed(tape.steps, outputs + _sized_by_values(tape)), list(tape.inputs)
    while True:
        varying = varying_buffers(steps, seeds)
        each = [step for step in steps if not varying.isdisjoint(step.writes)]
        once = [step for step in steps if varying.isdisjoint(step.writes)]
        read = {buffer for step in each for buffer in step.reads}.union(outputs)
        held = list(dict.fromkeys(b for step in once for b in step.writes if b in read))
        if sum(buffer.nbytes for buffer in held) <= budget:
            return Split(once, each, held)
        seeds.append(held[-1])
