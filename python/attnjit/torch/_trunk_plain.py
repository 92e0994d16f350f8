"""The trunk's operations in PyTorch's own operators, for a compiled graph whose kernels fail.

The arguments are those of the schemas.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional


def _norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    y = functional.layer_norm(x.float(), x.shape[-1:], eps=eps)
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def _linear(x: Tensor, weight: Tensor) -> Tensor:
    return functional.linear(x, weight.float())


def pair_bias(
    z: Tensor,
    weight: Tensor,
    norm_weight: Tensor | None = None,
    norm_bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    scaled = weight.float() if norm_weight is None else weight.float() * norm_weight.unsqueeze(-2)
    bias = torch.einsum("bijc,lhc->lbhij", _norm(z, None, None, eps), scaled)
    if norm_bias is None:
        return bias
    return bias + (weight.float() * norm_bias.unsqueeze(-2)).sum(-1)[:, None, :, None, None]


def normed_product(
    a: Tensor,
    b: Tensor,
    norm: bool,
    norm_weight: Tensor | None = None,
    norm_bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """`gemm`, as far as a trunk uses it."""
    return _linear(_norm(a, norm_weight, norm_bias, eps) if norm else a.float(), b.T).to(a.dtype)


def outer_product_mean(
    m: Tensor,
    a_weight: Tensor,
    b_weight: Tensor,
    out_weight: Tensor,
    mask: Tensor | None = None,
    norm_weight: Tensor | None = None,
    norm_bias: Tensor | None = None,
    out_bias: Tensor | None = None,
    residual: Tensor | None = None,
    eps: float = 1e-5,
    count_eps: float | None = None,
) -> Tensor:
    mask = (m.new_ones(()) if mask is None else mask).float().expand(m.shape[:-1])
    normed = _norm(m, norm_weight, norm_bias, eps) * mask[..., None]
    a, b = _linear(normed, a_weight), _linear(normed, b_weight)
    # A few tokens at a time, since a pair's outer product is eight times as large as its update.
    outers = (torch.einsum("bsic,bsjd->bijcd", part, b) for part in a.split(128, dim=2))
    sums = torch.cat([_linear(outer.flatten(-2), out_weight) for outer in outers], dim=1)
    counts, bias = (mask.mT @ mask)[..., None], 0 if out_bias is None else out_bias
    update = (sums + bias) / (counts + count_eps) if count_eps else sums / counts.clamp(1) + bias
    return update.to(m.dtype) if residual is None else (residual + update).to(residual.dtype)


def pair_weighted_average(
    m: Tensor,
    z: Tensor,
    z_weight: Tensor,
    v_weight: Tensor,
    gate_weight: Tensor,
    out_weight: Tensor,
    mask: Tensor | None = None,
    norm_weight: Tensor | None = None,
    norm_bias: Tensor | None = None,
    z_norm_weight: Tensor | None = None,
    z_norm_bias: Tensor | None = None,
    eps: float = 1e-5,
    inf: float = 1e9,
    residual: float = 0,
) -> Tensor:
    scores = _linear(_norm(z, z_norm_weight, z_norm_bias, eps), z_weight)
    if mask is not None:
        scores = scores + inf * (mask.float()[..., None] - 1)
    normed = _norm(m, norm_weight, norm_bias, eps)
    values = _linear(normed, v_weight).unflatten(-1, (len(z_weight), -1))
    average = torch.einsum("bijh,bsjhc->bsihc", scores.softmax(-2), values).flatten(-2)
    update = _linear(average * _linear(normed, gate_weight).sigmoid(), out_weight)
    return (m + update if residual else update).to(m.dtype)


def single_block(
    s: Tensor,
    z: Tensor,
    mask: Tensor | None = None,
    eps: float = 1e-5,
    inf: float | None = None,
    masks_transition: float = 0,
    **weights: Tensor | None,
) -> Tensor:
    def normed(x: Tensor, name: str) -> Tensor:
        return _norm(x, weights.get(f"{name}_norm_weight"), weights.get(f"{name}_norm_bias"), eps)

    def linear(x: Tensor, name: str) -> Tensor:
        weight = weights[f"{name}_weight"]
        assert weight is not None
        return functional.linear(x, weight, weights.get(f"{name}_bias"))

    y, bias = normed(s, "attention"), linear(normed(z, "z"), "z").movedim(-1, 1)
    q, k, v = (linear(y, name).unflatten(-1, (bias.shape[1], -1)).transpose(1, 2) for name in "qkv")
    kept = (s.new_ones(()) if mask is None else mask).float().expand(s.shape[:-1])
    scores = q @ k.mT / q.shape[-1] ** 0.5 + bias + (inf or 1e9) * (kept[:, None, None] - 1)
    mixed = (scores.softmax(-1) @ v).transpose(1, 2).flatten(-2)
    s = s + linear(mixed * linear(y, "gate").sigmoid(), "o")
    y = normed(s, "transition")
    update = linear(functional.silu(linear(y, "a")) * linear(y, "b"), "down")
    return s + (update * kept[..., None] if masks_transition else update)


BY_OPERATION: dict[str, Callable[..., Tensor]] = {
    "single_block": single_block,
    "pair_bias": pair_bias,
    "gemm": normed_product,
    "outer_product_mean": outer_product_mean,
    "pair_weighted_average": pair_weighted_average,
}
