"""The custom operators, through which autograd and torch.compile see the kernels.

An operator cannot return None, so an output that was not asked for is an empty tensor. `rescue`
names the passes for which `_rescue` stands by: "", "backward" or "both".
"""

from typing import Any

import torch
from torch import Tensor

from attnjit.torch import _kernels, _plain, _rescue


def _or_empty(tensor: Tensor | None, q: Tensor) -> Tensor:
    return q.new_empty(0, dtype=torch.float32) if tensor is None else tensor


@torch.library.custom_op("attnjit::attention", mutates_args=())
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    gate: Tensor | None,
    scale: float,
    precision: str,
    with_lse: bool,
    with_stats: bool,
    rescue: str,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns out, lse and stats. q, k and v have equal leading dimensions; gate has q's shape."""
    inputs = q, k, v, bias, mask, gate, scale
    out, lse, stats = _rescue.run(
        "attention" if rescue == "both" else None,
        lambda: _kernels.forward(*inputs, precision, with_lse, with_stats),
        lambda: (
            *_plain.attention(*inputs, with_lse),
            _kernels.forward_outputs(q, False, with_stats)[2],
        ),
    )
    return out, _or_empty(lse, q), _or_empty(stats, q)


@attention.register_fake
def _attention_fake(q: Tensor, *arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    *_, with_lse, with_stats, _rescue = arguments
    out, lse, stats = _kernels.forward_outputs(q, with_lse, with_stats)
    return out, _or_empty(lse, q), _or_empty(stats, q)


@torch.library.custom_op("attnjit::attention_backward", mutates_args=())
def attention_backward(
    grad_out: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    gate: Tensor | None,
    out: Tensor,
    stats: Tensor,
    scale: float,
    precision: str,
    with_bias: bool,
    rescue: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Returns the gradients of q, k, v, bias and gate."""
    inputs = grad_out, q, k, v, bias, mask, gate
    grad_q, grad_k, grad_v, grad_bias, grad_gate = _rescue.run(
        "attention" if rescue else None,
        lambda: _kernels.backward(*inputs, out, stats, scale, precision, with_bias),
        lambda: _plain.gradients(*inputs, scale, with_bias),
    )
    return grad_q, grad_k, grad_v, _or_empty(grad_bias, q), _or_empty(grad_gate, q)


@attention_backward.register_fake
def _attention_backward_fake(*arguments: Any) -> tuple[Tensor, ...]:
    _, q, k, v, bias, _, gate, *_, with_bias, _rescue = arguments
    inputs = (q, k, v, bias if with_bias else None, gate)
    return tuple(_or_empty(None, q) if t is None else torch.empty_like(t) for t in inputs)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    *tensors, ctx.scale, ctx.precision, _, ctx.has_stats, ctx.rescue = inputs
    out, lse, stats = output
    ctx.save_for_backward(*tensors, out, stats)
    ctx.mark_non_differentiable(lse, stats)
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad_out: Tensor | None, *_: Tensor | None) -> tuple[Tensor | None, ...]:
    if grad_out is None:
        return (None,) * 11
    *inputs, out, stats = ctx.saved_tensors
    with_bias, with_mask, with_gate = ctx.needs_input_grad[3:6]
    if with_mask:
        raise RuntimeError("attnjit::attention has no gradient for mask; add it to bias instead")
    if not ctx.has_stats:
        out, _lse, stats = attention(*inputs, ctx.scale, ctx.precision, False, True, ctx.rescue)
    grad_q, grad_k, grad_v, grad_bias, grad_gate = attention_backward(
        grad_out, *inputs, out, stats, ctx.scale, ctx.precision, with_bias, ctx.rescue
    )
    optional = (grad_bias if with_bias else None, None, grad_gate if with_gate else None)
    return grad_q, grad_k, grad_v, *optional, None, None, None, None, None


attention.register_autograd(_backward, setup_context=_setup_context)
