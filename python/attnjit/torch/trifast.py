"""Stands in for `trifast`."""

from torch import Tensor

from attnjit.torch._attention import dispatch

__all__ = ["triangle_attention"]


def triangle_attention(q: Tensor, k: Tensor, v: Tensor, b: Tensor, mask: Tensor) -> Tensor:
    """Attention on q, k and v of `[B, H, N, N, D]`; the result is contiguous.

    `b` is the pair bias, `[B, H, N, N]`. `mask` is boolean, `[B, N, N]`, and True masks a key.
    """
    keep = mask.logical_not()[:, :, None, None, :]
    out, _ = dispatch(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), b[:, None], keep)
    return out.transpose(1, 2).contiguous()
