"""Attention in PyTorch's own operators, for the CPU and for kernels that cannot be had."""

import contextlib
import threading
from collections.abc import Iterator

import torch
from torch import Tensor

_forced_threads: list[int] = []  # torch.compile can trace a list, but no thread-local variable


def is_forced() -> bool:
    return len(_forced_threads) > 0 and threading.get_ident() in _forced_threads


@contextlib.contextmanager
def forced() -> Iterator[None]:
    """For a while, PyTorch's operators serve this thread's calls in place of the kernels."""
    _forced_threads.append(threading.get_ident())
    try:
        yield
    finally:
        _forced_threads.remove(threading.get_ident())


def scores(q: Tensor, k: Tensor, bias: Tensor | None, mask: Tensor | None, scale: float) -> Tensor:
    """`scale * q k^T + bias + mask` in float32 at least. A scale of 0 selects the default."""
    dtype = torch.promote_types(q.dtype, torch.float32)
    lowest = torch.finfo(dtype).min
    with torch.autocast(q.device.type, enabled=False):
        result = q.to(dtype) @ k.to(dtype).mT * (scale or q.shape[-1] ** -0.5)
    if bias is not None:
        result = result + bias.to(dtype)
    if mask is not None and mask.dtype == torch.bool:
        result = result + torch.zeros_like(mask, dtype=dtype).masked_fill(~mask, lowest)
    elif mask is not None:
        result = result + mask.to(dtype).clamp(min=lowest)
    return result


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    gate: Tensor | None,
    scale: float,
    with_lse: bool,
) -> tuple[Tensor, Tensor | None]:
    logits = scores(q, k, bias, mask, scale)
    with torch.autocast(q.device.type, enabled=False):
        out = logits.softmax(-1) @ v.to(logits.dtype)
    if gate is not None:
        out = out * gate.to(out.dtype).sigmoid()
    lse = logits.detach().logsumexp(-1) if with_lse else None
    return torch.empty_like(q).copy_(out), lse


def gradients(
    grad_out: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    gate: Tensor | None,
    scale: float,
    with_bias: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None]:
    """Those of q, k, v, bias and gate. Inside an operator, autograd is not there to do this."""

    def like(tensor: Tensor, gradient: Tensor) -> Tensor:
        return torch.empty_like(tensor).copy_(gradient.sum_to_size(tensor.shape))

    weights = scores(q, k, bias, mask, scale).softmax(-1)
    grad, grad_gate = grad_out.float(), None
    with torch.autocast(q.device.type, enabled=False):
        out = weights @ v.float()
        if gate is not None:
            opened = gate.float().sigmoid()
            grad = grad * opened
            grad_gate = like(gate, grad * out * (1 - opened))
        grad_scores = weights * (grad @ v.float().mT - (grad * out).sum(-1, keepdim=True))
        scaled = grad_scores * (scale or q.shape[-1] ** -0.5)
        grad_q, grad_k = like(q, scaled @ k.float()), like(k, scaled.mT @ q.float())
        grad_v = like(v, weights.mT @ grad)
    grad_bias = like(bias, grad_scores) if with_bias and bias is not None else None
    return grad_q, grad_k, grad_v, grad_bias, grad_gate
