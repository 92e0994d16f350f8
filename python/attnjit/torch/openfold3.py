"""Stands in for `openfold3.core.kernels.triton.evoformer`."""

from torch import Tensor

from attnjit.torch._attention import dispatch_heads_inside
from attnjit.torch._precision import matmul_precision

__all__ = ["TritonEvoformer", "TritonEvoformerDynamic"]


def TritonEvoformer(
    Q: Tensor,
    K: Tensor,
    V: Tensor,
    res_mask: Tensor,
    pair_bias: Tensor,
    has_pair_bias: bool = True,
    dynamic: bool = False,
    softmax_scale: float | None = None,
) -> Tensor:
    """Attention on Q, K and V of `[B, R, N, H, D]`; the result is contiguous.

    `res_mask` is additive, `[B, R, 1, 1, N]`, and gets no gradient. `pair_bias` is
    `[B, 1, H, N, N]`, and is ignored unless `has_pair_bias`. `dynamic` changes nothing: a generic
    kernel serves each new length anyway.
    """
    bias = pair_bias if has_pair_bias else None
    mask = res_mask.detach() if res_mask.requires_grad else res_mask
    return dispatch_heads_inside(Q, K, V, bias, mask, matmul_precision(Q), softmax_scale)


def TritonEvoformerDynamic(
    Q: Tensor, K: Tensor, V: Tensor, res_mask: Tensor, pair_bias: Tensor, has_pair_bias: bool = True
) -> Tensor:
    """The same as `TritonEvoformer`."""
    return TritonEvoformer(Q, K, V, res_mask, pair_bias, has_pair_bias)
