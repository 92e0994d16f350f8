"""Stands in for `cuequivariance_torch.primitives.triangle`."""

import contextlib
import enum
import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from attnjit._library import Precision
from attnjit.torch import _operators, _pair, _pair_plain, _plain
from attnjit.torch._attention import attention
from attnjit.torch._precision import float32_precision, full_products, matmul_precision

__all__ = [
    "TriMulPrecision",
    "attention_pair_bias",
    "mask_to_kv_lengths",
    "triangle_attention",
    "triangle_multiplicative_update",
]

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


def _prefixes(lengths: Tensor, keys: int) -> Tensor:
    return torch.arange(keys, device=lengths.device) < lengths


def mask_to_kv_lengths(mask: Tensor) -> Tensor:
    """How many keys each row keeps, as int32 `[B, R, 1, 1, 1]`. They must be its first ones."""
    keep = _with_batch(mask).to(torch.bool)
    if keep.ndim != 5 or keep.shape[2:4] != (1, 1):
        raise ValueError(f"mask is {list(mask.shape)}; it must be [B, R, 1, 1, K]")
    lengths = keep.sum(-1, keepdim=True, dtype=torch.int32)
    if not torch.equal(keep, _prefixes(lengths, keep.shape[-1])):
        raise ValueError("mask keeps a key after a masked one; it must be padded on the right")
    return lengths


def triangle_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor,
    mask: Tensor | None = None,
    scale: float | None = None,
    return_aux: bool = False,
    *,
    kv_lengths: Tensor | None = None,
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    """Attention on q, k and v of `[B, R, H, N, D]`. B may be left out; the result always has it.

    `bias` is `[B, 1, H, Q, K]`. `mask` is `[B, R, 1, 1, K]`: True keeps a key, and the others score
    -1e9. In its place `kv_lengths`, `[B, R, 1, 1, 1]`, keeps each row's first keys, and a row with
    none gives zeros. With `return_aux`, the scores' log-sum-exp and maximum follow the result.
    """
    q, k, v, bias = _with_batch(q), _with_batch(k), _with_batch(v), _with_batch(bias)
    empty = None
    if kv_lengths is not None:
        if mask is not None:
            raise ValueError("give either mask or kv_lengths, not both")
        if kv_lengths.shape != (wanted := (*q.shape[:-3], 1, 1, 1)):
            raise ValueError(f"kv_lengths is {list(kv_lengths.shape)}; it must be {list(wanted)}")
        mask, empty = _prefixes(kv_lengths, k.shape[-2]), kv_lengths <= 0
    if mask is not None:
        mask = _with_batch(mask).to(torch.bool)
    precision = matmul_precision(q)
    if not return_aux:
        out = attention(q, k, v, bias, mask, scale=scale, precision=precision)
        return out if empty is None else out.masked_fill(empty, 0)
    if mask is not None:
        mask = torch.zeros_like(mask, dtype=torch.float32).masked_fill(~mask, _MASKED)
    out, lse = attention(q, k, v, bias, mask, scale=scale, precision=precision, return_lse=True)
    largest = _largest_scores(q.to(out.dtype), k.to(out.dtype), bias, mask, scale)
    if empty is None:
        return out, lse, largest
    rows = empty[..., 0]
    return out.masked_fill(empty, 0), lse.masked_fill(rows, 0), largest.masked_fill(rows, 0)


class TriMulPrecision(enum.IntEnum):
    NONE = -1
    DEFAULT = 0
    TF32 = 1
    TF32x3 = 2
    IEEE = 3


# What float32 gets for each name. None follows PyTorch's setting.
_PRECISIONS: dict[str, Precision | None] = {
    "none": None,
    **dict.fromkeys(("default", "tf32", "mxfp8"), "tf32"),
    **dict.fromkeys(("tf32x3", "ieee"), "full"),
    **dict.fromkeys(("bf16", "bfloat16"), "bf16"),
}
_PRECISION_NAMES = {member.value: member.name for member in TriMulPrecision}


def _precision_of(given: object) -> Precision | None:
    """Takes a name, a number, or a member of ours or of cuEquivariance's own enumeration."""
    named = _PRECISION_NAMES.get(given) if type(given) is int else given
    name = str(getattr(named, "name", named)).lower()
    if name not in _PRECISIONS or (named is None and given is not None):
        raise ValueError(
            f"precision is {given!r}; it must be a TriMulPrecision or one of {list(_PRECISIONS)}"
        )
    return _PRECISIONS[name]


def _or_random(weight: Tensor | None, outputs: int, x: Tensor) -> Tensor:
    if weight is not None:
        return weight
    return torch.randn(outputs, x.shape[-1], dtype=x.dtype, device=x.device) * x.shape[-1] ** -0.5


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
    precision: TriMulPrecision | str | None = None,
) -> Tensor:
    """The update of x, which is `[..., N, N, channels]`. A matrix that is left out is random.

    PyTorch's own operators serve gradients, and widths that `trimul` does not have.
    """
    if direction not in ("outgoing", "incoming"):
        raise ValueError(f"direction is {direction!r}; it must be 'outgoing' or 'incoming'")
    asked = _precision_of(precision)
    shape, channels = x.shape, x.shape[-1]
    if x.ndim > 4:
        mask = None if mask is None else mask.expand(shape[:-1]).flatten(0, -3)
        x = x.flatten(0, -4)
    elif mask is not None and mask.ndim == x.ndim:
        x = x[None]
    if asked == "bf16":
        x = x.to(torch.bfloat16)

    a, b = _or_random(p_in_weight, 2 * channels, x).chunk(2)
    a_gate, b_gate = _or_random(g_in_weight, 2 * channels, x).chunk(2)
    weights: dict[str, Any] = {
        "norm_weight": norm_in_weight,
        "norm_bias": norm_in_bias,
        "a_weight": a,
        "a_gate_weight": a_gate,
        "b_weight": b,
        "b_gate_weight": b_gate,
        "out_weight": _or_random(p_out_weight, channels, x),
        "gate_weight": _or_random(g_out_weight, channels, x),
        "out_norm_weight": norm_out_weight,
        "out_norm_bias": norm_out_bias,
    }
    biases = *_halves(p_in_bias), *_halves(g_in_bias), g_out_bias, p_out_bias
    names = [f"{name}_offset" for name in ("a", "b", "a_gate", "b_gate", "gate", "out")]
    offsets = {name: bias for name, bias in zip(names, biases, strict=True) if bias is not None}
    incoming = direction == "incoming"
    is_raised = asked == "full" and float32_precision() != "full"
    with full_products() if is_raised else contextlib.nullcontext():
        refusal = _operators.size_refusal("trimul", channels=channels, hidden=a.shape[0])
        if refusal is None and _pair.fuses(x, mask, [*weights.values(), *biases], asked):
            ordered, values = [weights[n] for n in _pair.WEIGHTS["trimul"]], (eps, False, incoming)
            update = _pair.fused(
                "trimul", x, mask, ordered, values, False, precision=asked, offsets=offsets
            )
        else:
            update = _pair_plain.Layer(weights | offsets, eps).trimul(x, mask, incoming)
    return update.reshape(shape)


def _like(weight: Tensor | None, x: Tensor) -> Tensor | None:
    return None if weight is None else weight.to(x.dtype)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return functional.linear(x, weight.to(x.dtype), _like(bias, x))


def _norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, kind: str, eps: float) -> Tensor:
    if kind == "layer_norm":
        return functional.layer_norm(x, x.shape[-1:], _like(weight, x), _like(bias, x), eps)
    if kind != "rms_norm":
        raise ValueError(f"norm_kind is {kind!r}; it must be 'layer_norm' or 'rms_norm'")
    if bias is not None:
        raise ValueError("an rms_norm has no bias")
    return functional.rms_norm(x, x.shape[-1:], _like(weight, x), eps)


def attention_pair_bias(
    single_repr: Tensor,
    pair_repr: Tensor,
    mask: Tensor | None,
    num_heads: int,
    w_ln_a: Tensor,
    b_ln_a: Tensor | None,
    w_proj_q: Tensor,
    b_proj_q: Tensor | None,
    w_proj_k: Tensor,
    w_proj_v: Tensor,
    w_proj_g: Tensor,
    w_proj_o: Tensor,
    w_proj_z: Tensor | None = None,
    b_proj_o: Tensor | None = None,
    b_proj_z: Tensor | None = None,
    w_ln_z: Tensor | None = None,
    b_ln_z: Tensor | None = None,
    inf: float = 1e6,
    eps: float = 1e-5,
    attn_scale: float | None = None,
    return_z_proj: bool = False,
    is_cached_z_proj: bool = False,
    *,
    b_proj_k: Tensor | None = None,
    b_proj_v: Tensor | None = None,
    w_ln_q: Tensor | None = None,
    b_ln_q: Tensor | None = None,
    w_ln_k: Tensor | None = None,
    b_ln_k: Tensor | None = None,
    b_proj_g: Tensor | None = None,
    norm_kind: str = "layer_norm",
) -> tuple[Tensor, Tensor | None]:
    """Gated self-attention on `[B * M, N, D]`, whose M samples share a bias from `[B, N, N, C]`.

    `mask` is `[B, N]` or `[B * M, N]`. Gives the update and, with `return_z_proj`, the bias as
    `[B, H, N, N]`, which a later call can take as `pair_repr` with `is_cached_z_proj`. The norms
    and projections are PyTorch's.
    """
    norm = functools.partial(_norm, kind=norm_kind, eps=eps)
    if is_cached_z_proj:
        bias = pair_repr
    elif w_proj_z is None:
        raise ValueError("w_proj_z is required unless is_cached_z_proj=True")
    else:
        bias = _linear(norm(pair_repr, w_ln_z, b_ln_z), w_proj_z, b_proj_z).movedim(-1, 1)
    batch, rows = bias.shape[0], single_repr.shape[0]
    if rows % batch or (mask is not None and mask.shape[0] not in (batch, rows)):
        raise ValueError(
            f"pair_repr has a batch of {batch}, and single_repr of {rows}; the second must be a"
            " multiple of the first, and a mask's must be one of the two"
        )

    y = norm(single_repr, w_ln_a, b_ln_a)
    q, k = _linear(y, w_proj_q, b_proj_q), _linear(y, w_proj_k, b_proj_k)
    v, gate = _linear(y, w_proj_v, b_proj_v), _linear(y, w_proj_g, b_proj_g)
    if w_ln_q is not None or b_ln_q is not None:
        q = norm(q, w_ln_q, b_ln_q)
    if w_ln_k is not None or b_ln_k is not None:
        k = norm(k, w_ln_k, b_ln_k)
    q, k, v, gate = (
        x.unflatten(0, (batch, -1)).unflatten(-1, (num_heads, -1)).transpose(-2, -3)
        for x in (q, k, v, gate)
    )
    if mask is not None:
        mask = ((mask.float() - 1) * inf).unflatten(0, (batch, -1))[..., None, None, :]
    precision = matmul_precision(v)
    out = attention(q, k, v, bias[:, None], mask, gate=gate, scale=attn_scale, precision=precision)
    update = _linear(out.transpose(-2, -3).flatten(-2).flatten(0, 1), w_proj_o, b_proj_o)
    return update, bias.to(update.dtype).contiguous() if return_z_proj else None
