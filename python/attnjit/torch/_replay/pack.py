"""Gives the packing of each fixed attention bias a step of its own, which can then be hoisted."""

import dataclasses
from collections.abc import Sequence

import torch
from torch import Tensor

from attnjit.torch import _operators
from attnjit.torch._replay.hoist import varying_buffers
from attnjit.torch._replay.tape import Step, Tape, View, new_step


def _pack(bias: Tensor) -> Tensor:
    return _operators.run("pack_bias", {"bias": bias.contiguous()}, "full")[0]


def attend_packed(
    inputs: Sequence[Tensor | None], scale: float, precision: str, *layout: Sequence[int]
) -> Tensor:
    q, k, v, packed_bias, mask, gate = inputs
    assert q is not None
    out = q.new_empty_strided(*layout)
    tensors = dict(q=q, k=k, v=v, mask=mask, gate=gate, out=out, packed_bias=packed_bias)
    return _operators.run("attention", {**tensors, "scale": scale}, precision)[0]


def _whole_matrices(bias: View, queries: int, keys: int) -> View:
    """The bias as `[..., heads, queries, keys]`, with no matrix repeated."""
    shape, strides, offset = bias.geometry
    missing = max(3 - len(shape), 0)
    shape, strides = (*[1] * missing, *shape), (*[0] * missing, *strides)
    strides = tuple(stride if size > 1 else 0 for size, stride in zip(shape, strides, strict=True))
    leading = (size if stride else 1 for size, stride in zip(shape[:-2], strides, strict=False))
    return View(bias.buffer, (torch.Size((*leading, queries, keys)), strides, offset))


def _in_two(step: Step) -> list[Step]:
    q, k, v, bias, mask, gate, scale, precision, *_ = step.arguments
    out, buffer = step.results[0], bias.buffer
    bias = _whole_matrices(bias, q.geometry[0][-2], k.geometry[0][-2])
    like = torch.empty((), dtype=buffer.dtype, device=buffer.device).expand(bias.geometry[0])
    shape, _ = _operators.output_shape("pack_bias", "packed_bias", {"bias": like}, "full")
    packing = new_step(_pack, [bias], buffer, *shape)
    inputs = q, k, v, packing.results[0], mask, gate
    reads = [view.buffer for view in inputs if view is not None]
    arguments = inputs, scale, precision, *out.geometry[:2]
    return [packing, Step(attend_packed, arguments, {}, reads, [out.buffer], [out], False)]


def pack_biases(tape: Tape) -> Tape:
    varying = varying_buffers(tape.steps, tape.inputs)

    def has_fixed_bias(step: Step) -> bool:
        if step.operator is not torch.ops.attnjit.attention.default:
            return False
        q, k, _, bias, *_, with_lse, with_stats, _rescue = step.arguments
        return (
            bias is not None
            and bias.buffer not in varying
            and step.results[0].buffer in varying
            and not (with_lse or with_stats)
            and 0 not in (*q.geometry[0], *k.geometry[0])
        )

    steps = (_in_two(step) if has_fixed_bias(step) else [step] for step in tape.steps)
    return dataclasses.replace(tape, steps=[step for some in steps for step in some])
