"""Joins small linear layers that have one input into one batched product, which fills a GPU."""

import dataclasses
from collections.abc import Hashable

import torch
from torch import Tensor

from attnjit.torch import _nested
from attnjit.torch._replay.tape import Buffer, Step, Tape, View, geometry, new_step

_MAX_ELEMENTS = 1 << 20  # of a layer's result; a larger product fills a GPU alone
_ALIGNMENT = 64  # elements, so that each result still starts where a kernel reads it fastest


def _stack_weights(*weights: Tensor) -> Tensor:
    return torch.stack([weight.mT for weight in weights]).contiguous()


def _stack_biases(zeros_like: Tensor, *biases: Tensor | None) -> Tensor:
    filled = [torch.zeros_like(zeros_like) if bias is None else bias for bias in biases]
    return torch.stack(filled).unsqueeze(1)


def _product(x: Tensor, weights: Tensor, biases: Tensor | None = None) -> Tensor:
    x = x.reshape(-1, x.shape[-1]).expand(len(weights), -1, -1)
    return torch.bmm(x, weights) if biases is None else torch.baddbmm(biases, x, weights)


def _groups(tape: Tape) -> list[list[Step]]:
    last_write = {buffer: index for index, step in enumerate(tape.steps) for buffer in step.writes}
    groups: dict[Hashable, list[Step]] = {}
    for index, step in enumerate(tape.steps):
        if step.operator is not torch.ops.aten.linear.default:
            continue
        (x, weight, *_), result = step.arguments, step.results[0]
        elements = result.geometry[0].numel()
        if (
            last_write.get(x.buffer, -1) < index
            and all(b.outside is not None and b not in tape.inputs for b in step.reads[1:])
            and len(weight.geometry[0]) == 2
            and 0 < elements <= _MAX_ELEMENTS
            and elements % _ALIGNMENT == 0
            and result.geometry == geometry(torch.empty(result.geometry[0], device="meta"))
        ):
            groups.setdefault((x.buffer, x.geometry, weight.geometry[0]), []).append(step)
    return [group for group in groups.values() if len(group) > 1]


def _joined(group: list[Step]) -> list[Step]:
    """The steps that stand for a group. The last one has all its results, one after another."""
    inputs, weights, biases = zip(*((*step.arguments, None)[:3] for step in group), strict=True)
    count, like, (columns, depth) = len(group), inputs[0].buffer, weights[0].geometry[0]
    steps = [new_step(_stack_weights, weights, like, count, depth, columns)]
    if (bias := next(filter(None, biases), None)) is not None:
        steps.append(new_step(_stack_biases, (bias, *biases), like, count, 1, columns))
    operands = inputs[0], *(step.results[0] for step in steps)
    rows = inputs[0].geometry[0].numel() // depth
    return [*steps, new_step(_product, operands, like, count, rows, columns)]


def merge_linears(tape: Tape) -> Tape:
    instead: dict[Step, list[Step]] = {}
    moved: dict[Buffer, tuple[Buffer, int]] = {}
    for group in _groups(tape):
        steps = _joined(group)
        instead |= {step: [] for step in group} | {group[0]: steps}
        whole = steps[-1].results[0]
        for index, step in enumerate(group):
            moved[step.writes[0]] = whole.buffer, index * whole.geometry[1][0]

    def move(view: View) -> View:
        buffer, start = moved.get(view.buffer, (view.buffer, 0))
        shape, strides, offset = view.geometry
        return View(buffer, (shape, strides, start + offset))

    def rewrite(step: Step) -> Step:
        arguments, options, results = _nested.replace(
            View, move, (step.arguments, step.options, step.results)
        )
        reads, writes = (
            [moved.get(b, (b,))[0] for b in used] for used in (step.reads, step.writes)
        )
        return Step(step.operator, arguments, options, reads, writes, results, step.to_host)

    steps = [rewrite(new) for step in tape.steps for new in instead.get(step, [step])]
    return dataclasses.replace(tape, steps=steps, output=_nested.replace(View, move, tape.output))
