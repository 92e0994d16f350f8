"""Stands in for `openfold3.core.kernels.triton.evoformer`."""

from torch import Tensor

from attnjit.torch._attention import dispatch_heads_inside
from attnjit.torch._precision import matmul_precision

__all__ = ["TritonEvoformer"]


def TritonEvoformer(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    res_mask: Tensor,
    pair_bias: Tensor,
    has_pair_bias: bool = True,
) -> Tensor:
    """Attention on q, k and v of `[B, R, N, H, D]`; the result is contiguous.

    `res_mask` is additive, `[B, R, 1, 1, N]`, and gets no gradient. `pair_bias` is
    `[B, 1, H, N, N]`, and is ignored unless `has_pair_bias`.
    """
    bias = pair_bias if has_pair_bias else None
    mask = res_mask.detach() if res_mask.requires_grad else res_mask
    return dispatch_heads_inside(q, k, v, bias, mask, matmul_precision(q))
