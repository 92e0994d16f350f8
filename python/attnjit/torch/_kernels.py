"""The forward and backward passes on GPU tensors, outside autograd."""

import torch
from torch import Tensor

from attnjit._library import FORWARD_TENSORS, GRADIENT_TENSORS
from attnjit.torch._launch import launch

_BACKWARD_TENSORS = FORWARD_TENSORS + GRADIENT_TENSORS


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
    launch(FORWARD_TENSORS, (q, k, v, bias, mask, gate, *outputs), scale, precision, load_only)
    return outputs


def kernel_bias_shape(bias: torch.Size, scores: tuple[int, ...]) -> tuple[int, ...]:
    """The smallest expansion of a bias whose gradient the kernel can compute.

    The kernel sums over one run of adjacent leading dimensions: the innermost that is broadcast.
    """
    padded = (1,) * (len(scores) - len(bias)) + tuple(bias)
    shape = list(scores)
    in_run = False
    for axis in reversed(range(len(scores) - 3)):
        if padded[axis] != scores[axis]:
            in_run = True
            shape[axis] = 1
        elif in_run and scores[axis] != 1:
            break
    return tuple(shape)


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
    if grad_out.stride(-1) != 1:
        # As from out.sum(). It would need kernels for unaligned tensors, which no preset holds.
        grad_out = torch.empty_like(out).copy_(grad_out)
    grad_q, grad_k, grad_v = torch.empty_like(q), torch.empty_like(k), torch.empty_like(v)
    grad_gate = None if gate is None else torch.empty_like(gate)
    grad_bias = partial_sums = None
    if with_bias and bias is not None:
        grad_bias = torch.empty_like(bias)
        shape = kernel_bias_shape(bias.shape, (*q.shape[:-1], k.shape[-2]))
        bias = bias.expand(shape)
        if bias.numel() == grad_bias.numel():
            partial_sums = grad_bias.expand(shape)
        else:
            partial_sums = bias.new_empty(shape, dtype=torch.float32)

    inputs = (q, k, v, bias, mask, gate, out, None, stats)
    gradients = (grad_out, grad_q, grad_k, grad_v, partial_sums, grad_gate)
    if out.numel() == 0:
        for gradient in (grad_k, grad_v, grad_bias):
            if gradient is not None:
                gradient.zero_()
        return grad_q, grad_k, grad_v, grad_bias, grad_gate
    launch(_BACKWARD_TENSORS, inputs + gradients, scale, precision, load_only)
    if grad_bias is not None and partial_sums is not None:
        if partial_sums.numel() != grad_bias.numel():
            grad_bias.copy_(partial_sums.sum_to_size(grad_bias.shape))
    return grad_q, grad_k, grad_v, grad_bias, grad_gate
