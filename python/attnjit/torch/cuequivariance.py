"""Stands in for the triangle attention of `cuequivariance_torch`."""

import torch
from torch import Tensor

from attnjit.torch import _plain
from attnjit.torch._attention import attention
from attnjit.torch._precision import matmul_precision

__all__ = ["triangle_attention"]

_MASKED = -1e9
_SCORES_AT_ONCE = 1 << 26


def _with_batch(tensor: Tensor) -> Tensor:
    return tensor if tensor.ndim >= 5 else tensor[(None,) * (5 - tensor.ndim)]


@torch.no_grad()
def _largest_scores(
    q: Tensor, k: Tensor, bias: Tensor, mask: Tensor | None, scale: float | None
) -> Tensor:
    """The kernels keep no maximum, so PyTorch finds it, a few rows at a time."""
    rows = q.shape[1]
    step = max(1, _SCORES_AT_ONCE * rows // max(1, q[..., 0].numel() * k.shape[-2]))
    largest = q.new_empty(q.shape[:-1], dtype=torch.float32)
    for start in range(0, rows, step):
        part = slice(start, start + step)
        bias_part = bias if bias.shape[1] == 1 else bias[:, part]
        mask_part = mask if mask is None or mask.shape[1] == 1 else mask[:, part]
        queries = q[:, part] * 0 if scale == 0 else q[:, part]
        scores = _plain.scores(queries, k[:, part], bias_part, mask_part, scale or 0.0)
        largest[:, part] = scores.amax(-1)
    return largest


def triangle_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor,
    mask: Tensor | None = None,
    scale: float | None = None,
    return_aux: bool = False,
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    """Attention on q, k and v of `[B, R, H, N, D]`. B may be left out; the result always has it.

    `bias` is `[B, 1, H, Q, K]`. `mask` is `[B, R, 1, 1, K]`: True keeps a key, and the others score
    -1e9. With `return_aux`, the scores' log-sum-exp and maximum follow the result.
    """
    q, k, v, bias = _with_batch(q), _with_batch(k), _with_batch(v), _with_batch(bias)
    if mask is not None:
        mask = _with_batch(mask).to(torch.bool)
    precision = matmul_precision(q)
    if not return_aux:
        return attention(q, k, v, bias, mask, scale=scale, precision=precision)
    if mask is not None:
        mask = torch.zeros_like(mask, dtype=torch.float32).masked_fill(~mask, _MASKED)
    out, lse = attention(q, k, v, bias, mask, scale=scale, precision=precision, return_lse=True)
    return out, lse, _largest_scores(q.to(out.dtype), k.to(out.dtype), bias, mask, scale)
