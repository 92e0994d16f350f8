"""Attention's forward and backward passes on GPU tensors, outside autograd."""

import torch
from torch import Tensor

from attnjit.torch._launch import Entry, launch

_FORWARD = ("q", "k", "v", "bias", "mask", "gate", "out", "lse", "stats")
_BACKWARD = (*_FORWARD, "grad_out", "grad_q", "grad_k", "grad_v", "grad_bias", "grad_gate")


def needs_broadcast(q: Tensor, k: Tensor, v: Tensor, gate: Tensor | None) -> bool:
    return (
        q.ndim < 3
        or q.shape[:-2] != k.shape[:-2]
        or k.shape != v.shape
        or (gate is not None and gate.shape != q.shape)
    )


def eager_entry(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    gate: Tensor | None,
    scale: float,
    precision: str,
    heads_inside: bool,
) -> Entry | None:
    """The forward pass for `try_eager`, unless it is empty or broadcasts q, k or v.

    With `heads_inside`, those three and the contiguous result are `[..., length, heads, dim]`.
    """
    if min(q.ndim, k.ndim, v.ndim) < 3 or k.numel() == 0:
        return None
    order = torch.contiguous_format if heads_inside else torch.preserve_format
    out = result = torch.empty_like(q, memory_format=order)
    if heads_inside:
        q, k, v, out = (tensor.transpose(-2, -3) for tensor in (q, k, v, out))
    if needs_broadcast(q, k, v, gate):
        return None
    tensors = dict(q=q, k=k, v=v, bias=bias, mask=mask, gate=gate, out=out)
    entry = Entry("attention", tensors, (("scale", scale),), precision)
    entry.result = tuple(result.shape), result.stride(), result.dtype
    return entry


def forward_outputs(
    q: Tensor, with_lse: bool, with_stats: bool
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Allocates out, in the dimension order of q, and the log-sum-exp and statistics if asked."""
    lse = q.new_empty(q.shape[:-1], dtype=torch.float32) if with_lse else None
    stats = q.new_empty((*q.shape[:-1], 2), dtype=torch.float32) if with_stats else None
    return torch.empty_like(q), lse, stats


def forward(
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
    load_only: bool = False,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    outputs = forward_outputs(q, with_lse, with_stats)
    tensors = (q, k, v, bias, mask, gate, *outputs)
    launch("attention", _FORWARD, tensors, (("scale", scale),), precision, load_only)
    if k.shape[-2] == 0:  # the library writes nothing for an empty sum
        out, lse, _ = outputs
        out.zero_()
        if lse is not None:
            lse.fill_(-torch.inf)
    return outputs


def backward(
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
    load_only: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None]:
    """The gradients of q, k, v, bias and gate, each in its input's dimension order."""
    grad_q, grad_k, grad_v = torch.empty_like(q), torch.empty_like(k), torch.empty_like(v)
    grad_gate = None if gate is None else torch.empty_like(gate)
    grad_bias = kernel_grad_bias = None
    if with_bias and bias is not None:
        grad_bias = kernel_grad_bias = torch.empty_like(bias)
        pairs = (q.shape[-2], k.shape[-2])
        if bias.shape[-2:] != pairs:  # the kernel sums over any other dimension, but not these
            bias = bias.expand(*bias.shape[:-2], *pairs)
            kernel_grad_bias = bias.new_empty(bias.shape, dtype=torch.float32)

    inputs = (q, k, v, bias, mask, gate, out, None, stats, grad_out)
    gradients = (grad_q, grad_k, grad_v, kernel_grad_bias, grad_gate)
    launch("attention", _BACKWARD, inputs + gradients, (("scale", scale),), precision, load_only)
    if q.numel() == 0 or k.numel() == 0:
        for gradient in gradients:
            if gradient is not None:
                gradient.zero_()
    if grad_bias is not None and kernel_grad_bias is not None and kernel_grad_bias is not grad_bias:
        grad_bias.copy_(kernel_grad_bias.sum_to_size(grad_bias.shape))
    return grad_q, grad_k, grad_v, grad_bias, grad_gate
