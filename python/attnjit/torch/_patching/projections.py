"""A model's pair biases and MSA layers as calls of the fused kernels, for inference.

Each function takes the layer's norms and linear layers, and gives its result or a `Keep`.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit.torch import _operators, _pair, _trunk_plain
from attnjit.torch._patching import pair
from attnjit.torch._patching.replacement import Call, Keep
from attnjit.torch._precision import asked_dtype, float32_precision

_operators.PLAIN.update(_trunk_plain.BY_OPERATION)

_UNUSUAL_SHAPE = Keep("its input has an unusual shape")


def _batched(x: Tensor, dimensions: int) -> Tensor:
    """With one dimension in front of its last ones."""
    return x if x.ndim == dimensions + 1 else x.reshape(-1, *x.shape[-dimensions:])


def _batched_mask(mask: Tensor | None, of: Tensor) -> Tensor | None:
    if mask is None:
        return None
    return _batched(
        (mask if mask.dtype in _pair.MASK_DTYPES else mask.float()).expand(of.shape[:-1]), 2
    )


def _objection(
    operation: str, sizes: dict[str, int], x: Tensor, *others: Tensor | None
) -> Keep | None:
    if (keep := pair.tensor_objection(x, *others)) is not None:
        return keep
    if x.dtype == torch.float64:
        return Keep("it runs in full float64")
    reason = _operators.size_refusal(operation, **sizes)
    return None if reason is None else Keep(reason)


def _run(call: Call, operation: str, x: Tensor, arguments: dict[str, Any]) -> Tensor:
    is_wide = asked_dtype(x) == torch.float32
    precision = (call.precision or float32_precision()) if is_wide else "tf32"
    return _operators.call(operation, arguments, precision, rescue=torch.compiler.is_compiling())[0]


def _stacked(tensors: Sequence[Tensor | None]) -> Tensor | None:
    present = [tensor for tensor in tensors if tensor is not None]
    if not present:
        return None
    return present[0][None] if len(present) == 1 else torch.stack(present)


def bias_objection(norms: Sequence[Any], linears: Sequence[Any], z: Tensor) -> Keep | None:
    if (keep := pair.inner_objection(linears, *norms)) is not None:
        return keep
    if z.ndim < 3 or z.shape[-2] != z.shape[-3]:
        return _UNUSUAL_SHAPE
    if len(norms) > 1 and len({(n.eps, n.weight is None, n.bias is None) for n in norms}) > 1:
        return Keep("its norms are not all alike")
    weights = [part.weight for part in (*norms, *linears)] + [norm.bias for norm in norms]
    return _objection("pair_bias", {"channels": z.shape[-1]}, z, *weights)


def pair_biases(call: Call, norms: Sequence[Any], linears: Sequence[Any], z: Tensor) -> Tensor:
    """`[layers, batch, heads, N, N]` in float32, where `bias_objection` has none."""
    arguments = {
        "z": _batched(z, 3),
        "weight": _stacked([linear.weight for linear in linears]),
        "norm_weight": _stacked([norm.weight for norm in norms]),
        "norm_bias": _stacked([norm.bias for norm in norms]),
        "eps": norms[0].eps,
    }
    return _run(call, "pair_bias", z, arguments)


def pair_bias(call: Call, norm: Any, linear: Any, z: Tensor) -> Tensor | Keep:
    """`[..., heads, N, N]`"""
    if (keep := bias_objection([norm], [linear], z)) is not None:
        return keep
    bias = pair_biases(call, [norm], [linear], z)
    return bias.view(*z.shape[:-3], *bias.shape[2:]).to(asked_dtype(z))


def wide_pair_bias(call: Call, norm: Any, linear: Any, z: Tensor) -> Tensor | Keep:
    """As `pair_bias`, for more channels than that has. It takes two passes over z."""
    sizes = {"k": z.shape[-1], "n": len(linear.weight)}
    keep = pair.inner_objection([linear], norm) or _objection("gemm", sizes, z, linear.weight)
    if keep is not None:
        return keep
    arguments = {"a": z.flatten(0, -2), "b": linear.weight.T, "norm": True, "eps": norm.eps}
    bias = _run(call, "gemm", z, {**arguments, "norm_weight": norm.weight, "norm_bias": norm.bias})
    return bias.unflatten(0, z.shape[:-1]).movedim(-1, -3).to(asked_dtype(z))


def outer_product_mean(
    call: Call,
    norm: Any,
    linears: Sequence[Any],
    m: Tensor,
    mask: Tensor | None,
    count_eps: float | None = None,
    residual: Tensor | None = None,
) -> Tensor | Keep:
    """`linears` are those of the two factors and of the output. The schema explains `count_eps`."""
    a, b, out = linears
    if (keep := pair.inner_objection((a, b), norm, out)) is not None:
        return keep
    if count_eps == 0 or out.__dict__.get("precision") is not None:
        return Keep("it has no epsilon, or a precision of its own")
    if m.ndim < 3 or not pair.is_mask_of(mask, m):
        return _UNUSUAL_SHAPE
    sizes = {"channels": m.shape[-1], "hidden": len(a.weight), "out_channels": len(out.weight)}
    tensors = {
        "m": _batched(m, 3),
        "mask": _batched_mask(mask, m),
        "norm_weight": norm.weight,
        "norm_bias": norm.bias,
        "a_weight": a.weight,
        "b_weight": b.weight,
        "out_weight": out.weight,
        "out_bias": out.bias,
        "residual": None if residual is None else _batched(residual, 3),
    }
    if (keep := _objection("outer_product_mean", sizes, m, *tensors.values())) is not None:
        return keep
    z = _run(call, "outer_product_mean", m, {**tensors, "eps": norm.eps, "count_eps": count_eps})
    return z.view(*m.shape[:-3], *z.shape[1:])


def pair_weighted_average(
    call: Call,
    norms: tuple[Any, Any],
    linears: Sequence[Any],
    m: Tensor,
    z: Tensor,
    mask: Tensor | None = None,
    inf: float | None = None,
    residual: bool = False,
) -> Tensor | Keep:
    """`norms` are those of m and z, and `linears` of the scores, values, gate and output."""
    if (keep := pair.inner_objection(linears, *norms)) is not None:
        return keep
    if norms[0].eps != norms[1].eps:
        return Keep("its two norms differ in epsilon")
    if (
        m.ndim < 3
        or z.shape[:-1] != (*m.shape[:-3], m.shape[-2], m.shape[-2])
        or not pair.is_mask_of(mask, z)
    ):
        return _UNUSUAL_SHAPE
    scores, values, gate, out = (linear.weight for linear in linears)
    heads, z_channels = scores.shape
    sizes = {
        "channels": m.shape[-1],
        "heads": heads,
        "head_dim": len(values) // heads,
        "z_channels": z_channels,
    }
    tensors = {
        "m": _batched(m, 3),
        "z": _batched(z, 3),
        "mask": _batched_mask(mask, z),
        "norm_weight": norms[0].weight,
        "norm_bias": norms[0].bias,
        "z_norm_weight": norms[1].weight,
        "z_norm_bias": norms[1].bias,
        "z_weight": scores,
        "v_weight": values,
        "gate_weight": gate,
        "out_weight": out,
    }
    if (keep := _objection("pair_weighted_average", sizes, m, *tensors.values())) is not None:
        return keep
    scalars = {"eps": norms[0].eps, "inf": inf, "residual": residual}
    return _run(call, "pair_weighted_average", m, {**tensors, **scalars}).view(m.shape)
