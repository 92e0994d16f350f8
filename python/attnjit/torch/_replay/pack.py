"""Gives the packing of each fixed attention bias a step of its own, which can then be hoisted."""

import dataclasses
import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from attnjit.torch import _kernels
from attnjit.torch._replay.hoist import varying_buffers
from attnjit.torch._replay.tape import Step, Tape, View, geometry, new_step


def _unwritten(view: View | None) -> Tensor | None:
    if view is None:
        return None
    shape, strides, _ = view.geometry
    return torch.empty_strided(shape, strides, dtype=view.buffer.dtype, device=view.buffer.device)


def _pack(others: Sequence[View | None], scale: float, precision: str, bias: Tensor) -> Tensor:
    """Of the call's other tensors, only the layouts matter."""
    q, k, v, mask, gate, out = map(_unwritten, others)
    assert q is not None and k is not None
    packed = bias.new_empty(_kernels.packed_size(bias.shape, q.shape[-2], k.shape[-2]))
    tensors = q, k, v, bias.contiguous(), mask, gate, out, packed
    _kernels.run_packed(tensors, scale, precision, pack_only=True)
    return packed


def attend_packed(
    inputs: Sequence[Tensor], packed: Tensor, scale: float, precision: str, *layout: Sequence[int]
) -> Tensor:
    out = inputs[0].new_empty_strided(*layout)
    _kernels.run_packed((*inputs, out, packed), scale, precision, pack_only=False)
    return out


def _in_two(step: Step) -> list[Step]:
    q, k, v, bias, mask, gate, scale, precision, *_ = step.arguments
    out, (shape, strides, offset) = step.results[0], bias.geometry
    shape = torch.Size(size if stride else 1 for size, stride in zip(shape, strides, strict=True))
    packing = new_step(
        functools.partial(_pack, (q, k, v, mask, gate, out), scale, precision),
        [View(bias.buffer, (shape, strides, offset))],
        bias.buffer,
        _kernels.packed_size(shape, q.geometry[0][-2], k.geometry[0][-2]),
    )
    packed = packing.results[0]
    # The call takes the bias's layout from this view, so that the bias itself need not be held.
    dense = View(packed.buffer, geometry(torch.empty(shape, device="meta")))
    inputs = q, k, v, dense, mask, gate
    reads = [view.buffer for view in inputs if view is not None]
    arguments = inputs, packed, scale, precision, *out.geometry[:2]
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
