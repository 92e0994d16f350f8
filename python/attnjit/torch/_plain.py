"""Attention in PyTorch's own operators, for tensors that are not on a GPU."""

import torch
from torch import Tensor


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
