"""The public attention function."""

import dataclasses
from typing import Any

import jax.numpy as jnp

from attnjit._library import Precision
from attnjit.jax import _dispatch
from attnjit.jax._calls import Array


def attention(
    q: Array,
    k: Array,
    v: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    gate: Array | None = None,
    scale: float | None = None,
    precision: Precision = "full",
    return_lse: bool = False,
) -> Any:
    """Computes `softmax(scale * q k^T + bias + mask) v * sigmoid(gate)`.

    XLA copies nothing if q, k, v and gate are `swapaxes` of `[..., length, heads, dim]`.

    Args:
        q: `[..., heads, queries, dim]`, in float16, bfloat16 or float32.
        k: `[..., heads, keys, dim]`, in the dtype of q.
        v: As k.
        bias: Broadcasts to `[..., heads, queries, keys]`, in any of the three dtypes.
        mask: As bias, or boolean, where True keeps a key.
        gate: As q.
        scale: A Python number, by default `1 / sqrt(dim)`.
        precision: For float32 arrays. With "tf32", the products keep at least 10 bits of mantissa.
            With "bf16", their operands are rounded to bfloat16 inside the kernel.
        return_lse: Also return the scores' log-sum-exp, `[..., heads, queries]` in float32. It has
            no gradient.

    Returns:
        An array with the shape and dtype of q.
    """
    if min(q.ndim, k.ndim, v.ndim) < 3:
        shapes = f"q is {list(q.shape)}, k is {list(k.shape)} and v is {list(v.shape)}"
        raise ValueError(f"q, k and v must be [..., heads, length, dim], but {shapes}")
    if isinstance(scale, int | float) and scale == 0:
        q = q * 0  # to the library, a scale of 0 means the default
    leading = jnp.broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])
    q, k, v = (jnp.broadcast_to(x, (*leading, *x.shape[-2:])) for x in (q, k, v))
    gate = None if gate is None else jnp.broadcast_to(gate, q.shape)
    arguments = dict(q=q, k=k, v=v, bias=bias, mask=mask, gate=gate, scale=scale, lse=return_lse)
    results = _dispatch.serve(*_dispatch.read("attention", arguments, precision))
    return tuple(results) if return_lse else results[0]


def attention_along(axis: int, precision: Precision, **arguments: Array | None) -> Array:
    """`attention` along axis 0 or 1 of `[rows, columns, heads, dim]`, with no copy.

    The other axis is the first of `bias` and `mask`.
    """
    axes = (0, 2, 1, 3) if axis == 1 else (1, 2, 0, 3)
    order = tuple(axes.index(place) for place in range(4))
    views = {
        name: array if array is None or name in ("bias", "mask") else array.transpose(axes)
        for name, array in arguments.items()
    }
    call, given = _dispatch.read("attention", views, precision)
    return _dispatch.serve(dataclasses.replace(call, order=order), given)[0].transpose(order)
