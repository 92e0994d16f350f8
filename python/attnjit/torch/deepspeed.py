"""Stands in for `deepspeed.ops.deepspeed4science`."""

from collections.abc import Sequence

from torch import Tensor

from attnjit.torch._attention import dispatch_heads_inside

__all__ = ["DS4Sci_EvoformerAttention"]


def DS4Sci_EvoformerAttention(
    Q: Tensor, K: Tensor, V: Tensor, biases: Sequence[Tensor | None]
) -> Tensor:
    """Attention on Q, K and V of `[B, R, N, H, D]`; the result is contiguous.

    `biases` holds up to two additive terms, either of which may be None: a mask of
    `[B, R, 1, 1, N]`, then a pair bias of `[B, 1, H, N, N]`.
    """
    if len(biases) > 2:
        raise ValueError(f"biases holds {len(biases)} terms; the limit is 2")
    mask, bias, *_ = *biases, None, None
    return dispatch_heads_inside(Q, K, V, bias, mask, "full")
