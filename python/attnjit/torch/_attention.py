"""The public attention function: autocast, broadcasting, and the choice of path."""

from typing import Literal, overload

import torch
from torch import Tensor

from attnjit._library import Precision, precision_code
from attnjit.torch import _kernels, _launch, _ops, _plain
from attnjit.torch._kernels import eager_entry, needs_broadcast
from attnjit.torch._launch import try_eager


def on_gpu(tensor: Tensor) -> bool:
    return tensor.is_cuda


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def _autocast(
    q: Tensor, k: Tensor, v: Tensor, gate: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Casts as scaled_dot_product_attention does. Bias and mask keep their own dtypes."""
    if not _launch.may_autocast():
        return q, k, v, gate
    device = "cuda" if q.is_cuda else q.device.type
    if device == "meta" or not torch.is_autocast_enabled(device) or q.dtype == torch.float64:
        return q, k, v, gate
    dtype = torch.get_autocast_dtype(device)
    if q.dtype == k.dtype == v.dtype == dtype and (gate is None or gate.dtype == dtype):
        return q, k, v, gate
    return q.to(dtype), k.to(dtype), v.to(dtype), None if gate is None else gate.to(dtype)


def _broadcast(
    q: Tensor, k: Tensor, v: Tensor, gate: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Expands q, k, v and gate to common leading dimensions; autograd sums them again."""
    if not needs_broadcast(q, k, v, gate):
        return q, k, v, gate
    shapes = f"q is {list(q.shape)}, k is {list(k.shape)} and v is {list(v.shape)}"
    if min(q.ndim, k.ndim, v.ndim) < 3:
        raise ValueError(f"q, k and v must be [..., heads, length, dim], but {shapes}")
    try:
        leading = torch.broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])
    except RuntimeError:
        raise ValueError(f"the leading dimensions do not broadcast: {shapes}") from None
    q, k, v = (t.expand(*leading, -1, -1) for t in (q, k, v))
    return q, k, v, None if gate is None else gate.expand_as(q)


def _fold_mask(bias: Tensor | None, mask: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
    """Moves a mask that needs a gradient into the bias, since only that gets one."""
    if mask is None or not mask.requires_grad:
        return bias, mask
    return (mask if bias is None else bias + mask), None


def dispatch(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    gate: Tensor | None = None,
    scale: float | None = None,
    precision: Precision = "full",
    with_lse: bool = False,
    rescue: str = "",
) -> tuple[Tensor, Tensor | None]:
    """`attention` without autocast. Returns out, and the log-sum-exp or None.

    `_ops` describes `rescue`.
    """
    if scale == 0:
        q = q * 0  # to the layers below, a scale of 0 means the default
    scale = float(scale or 0.0)
    kernels = on_gpu(q) and not _plain.is_forced()
    if kernels and not with_lse:
        out = try_eager(eager_entry, (q, k, v, bias, mask, gate), scale, precision, False)
        if out is not None:
            return out, None
    q, k, v, gate = _broadcast(q, k, v, gate)
    if not kernels:
        precision_code(precision)
        return _plain.attention(q, k, v, bias, mask, gate, scale, with_lse)

    training = needs_gradient(q, k, v, bias, mask, gate)
    if training:
        bias, mask = _fold_mask(bias, mask)
    inputs = q, k, v, bias, mask, gate
    out, lse, _ = _ops.attention(*inputs, scale, precision, with_lse, training, rescue)
    return out, lse if with_lse else None


def dispatch_heads_inside(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    precision: Precision,
    scale: float | None = None,
) -> Tensor:
    """`dispatch` on q, k and v of `[..., length, heads, dim]`. The result is contiguous."""
    inputs = (q, k, v, bias, mask, None)
    if on_gpu(q) and scale != 0:
        out = try_eager(eager_entry, inputs, float(scale or 0.0), precision, True)
        if out is not None:
            return out
    q, k, v = q.transpose(-2, -3), k.transpose(-2, -3), v.transpose(-2, -3)
    out, _ = dispatch(q, k, v, bias, mask, None, scale, precision)
    return out.transpose(-2, -3).contiguous()


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None = ...,
    mask: Tensor | None = ...,
    *,
    gate: Tensor | None = ...,
    scale: float | None = ...,
    precision: Precision = ...,
    return_lse: Literal[False] = ...,
) -> Tensor: ...


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None = ...,
    mask: Tensor | None = ...,
    *,
    gate: Tensor | None = ...,
    scale: float | None = ...,
    precision: Precision = ...,
    return_lse: Literal[True],
) -> tuple[Tensor, Tensor]: ...


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    gate: Tensor | None = None,
    scale: float | None = None,
    precision: Precision = "full",
    return_lse: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Computes `softmax(scale * q k^T + bias + mask) v * sigmoid(gate)`, for any strides.

    Args:
        q: `[..., heads, queries, dim]`, in float16, bfloat16 or float32.
        k: `[..., heads, keys, dim]`, in the dtype of q.
        v: As k.
        bias: Broadcasts to `[..., heads, queries, keys]`, in any of the three dtypes.
        mask: As bias, or boolean, where True keeps a key.
        gate: As q.
        scale: By default `1 / sqrt(dim)`.
        precision: For float32 tensors. With "tf32", the products keep at least 10 bits of mantissa.
            With "bf16", their operands are rounded to bfloat16 inside the kernel.
        return_lse: Also return the scores' log-sum-exp, `[..., heads, queries]` in float32. It has
            no gradient.

    Returns:
        A tensor with the shape, dtype and dimension order of q.
    """
    q, k, v, gate = _autocast(q, k, v, gate)
    out, lse = dispatch(q, k, v, bias, mask, gate, scale, precision, return_lse)
    return out if lse is None else (out, lse)


def prepare(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    gate: Tensor | None = None,
    precision: Precision = "full",
) -> None:
    """Loads the kernels for these arguments of `attention`, so that a graph can capture the call.

    It waits for the exact variants if the miss policy allows a compile. If an argument needs a
    gradient, it loads the backward kernels too.
    """
    q, k, v, gate = _broadcast(*_autocast(q, k, v, gate))
    if not on_gpu(q):
        return
    training = needs_gradient(q, k, v, bias, mask, gate)
    if training:
        bias, mask = _fold_mask(bias, mask)
    with_bias = needs_gradient(bias)
    inputs = (q, k, v, bias, mask, gate)
    with torch.no_grad():
        out, _, stats = _kernels.forward(*inputs, 0.0, precision, False, training, load_only=True)
        if stats is not None:
            _kernels.backward(out, *inputs, out, stats, 0.0, precision, with_bias, load_only=True)
