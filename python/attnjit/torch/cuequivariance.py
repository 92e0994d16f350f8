"""Stands in for the triangle attention and multiplication of `cuequivariance_torch`."""

import torch
from torch import Tensor

from attnjit._library import Precision
from attnjit.torch import _operators, _pair, _pair_plain, _plain
from attnjit.torch._attention import attention
from attnjit.torch._precision import matmul_precision

__all__ = ["triangle_attention", "triangle_multiplicative_update"]

_MASKED = -1e9
_SCORES_AT_ONCE = 1 << 26


def _with_batch(tensor: Tensor) -> Tensor:
    return tensor if tensor.ndim >= 5 else tensor[(None,) * (5 - tensor.ndim)]


@torch.no_grad()
def _largest_scores(
    q: Tensor, k: Tensor, bias: Tensor, mask: Tensor | None, scale: float | None
) -> Tensor:
    """The kernels keep no true maximum, so PyTorch finds it, a few rows at a time."""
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


def _halves(tensor: Tensor | None) -> tuple[Tensor | None, ...]:
    return (None, None) if tensor is None else tensor.chunk(2)


def triangle_multiplicative_update(
    x: Tensor,
    direction: str = "outgoing",
    mask: Tensor | None = None,
    norm_in_weight: Tensor | None = None,
    norm_in_bias: Tensor | None = None,
    p_in_weight: Tensor | None = None,
    p_in_bias: Tensor | None = None,
    g_in_weight: Tensor | None = None,
    g_in_bias: Tensor | None = None,
    norm_out_weight: Tensor | None = None,
    norm_out_bias: Tensor | None = None,
    p_out_weight: Tensor | None = None,
    p_out_bias: Tensor | None = None,
    g_out_weight: Tensor | None = None,
    g_out_bias: Tensor | None = None,
    eps: float = 1e-5,
    precision: object = None,
) -> Tensor:
    """The update of x, which is `[..., N, N, channels]`. The four matrices are required.

    PyTorch's own operators serve gradients, biases of the projections, and widths
    that `trimul` does not have.
    """
    if direction not in ("outgoing", "incoming"):
        raise ValueError(f"direction is {direction!r}; it must be 'outgoing' or 'incoming'")
    if p_in_weight is None or g_in_weight is None or p_out_weight is None or g_out_weight is None:
        raise ValueError("p_in_weight, g_in_weight, p_out_weight and g_out_weight are required")
    hidden, channels = p_in_weight.shape[0] // 2, p_in_weight.shape[-1]
    (a, b), (a_gate, b_gate) = _halves(p_in_weight), _halves(g_in_weight)
    update = g_out_weight, p_out_weight, norm_out_weight, norm_out_bias
    weights = norm_in_weight, norm_in_bias, a, a_gate, b, b_gate, *update
    offsets = *_halves(p_in_bias), *_halves(g_in_bias), g_out_bias, p_out_bias
    incoming = direction == "incoming"
    exact = str(getattr(precision, "name", precision)).lower() in ("ieee", "tf32x3")
    asked: Precision | None = None if precision is None else "full" if exact else "tf32"
    if (
        _operators.size_refusal("trimul", channels=channels, hidden=hidden) is None
        and all(offset is None for offset in offsets)
        and _pair.fuses(x, mask, weights, asked)
    ):
        return _pair.fused(
            "trimul", x, mask, weights, (eps, False, incoming), False, precision=asked
        )
    names = [f"{name}_offset" for name in ("a", "b", "a_gate", "b_gate", "gate", "out")]
    named = dict(zip((*_pair.WEIGHTS["trimul"], *names), (*weights, *offsets), strict=True))
    return _pair_plain.Layer(named, eps).trimul(x, mask, incoming)
