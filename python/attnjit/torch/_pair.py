"""The public pair layers, and the choice between their kernels and PyTorch's operators."""

import torch
from torch import Tensor

from attnjit._library import Precision, precision_code
from attnjit.torch import _attention, _launch, _pair_kernels, _pair_plain
from attnjit.torch._pair_kernels import WEIGHTS, Weights
from attnjit.torch._precision import asked_dtype, float32_precision

WIDTHS = (64, 128, 256)


def fuses(x: Tensor, mask: Tensor | None, weights: Weights, precision: Precision | None) -> bool:
    """Whether the kernels serve such a call, its widths aside."""
    if not _attention.on_gpu(x) or _attention.needs_gradient(x, mask, *weights):
        return False
    dtype = asked_dtype(x)
    if dtype == torch.float32:
        return (precision or float32_precision()) != "full"
    return dtype != torch.float64


def fused(
    layer: str,
    x: Tensor,
    mask: Tensor | None,
    weights: Weights,
    values: tuple[float, ...],
    in_place: bool,
    rescue: bool = False,
) -> Tensor:
    """With `rescue`, a traced call falls back to PyTorch's operators if its kernels fail."""
    if _launch.is_eager() and _launch.are_plain(x, mask, *weights):
        if in_place:
            torch.autograd.graph.increment_version(x)
        return _pair_kernels.run(layer, x, mask, weights, values, in_place)
    floats = [float(value) for value in values]
    if not in_place:
        out: Tensor = _pair_kernels.pair_layer(layer, x, mask, list(weights), floats, rescue)
        return out
    _pair_kernels.pair_layer_(layer, x, mask, list(weights), floats, rescue)
    return x


def _apply(
    layer: str,
    x: Tensor,
    mask: Tensor | None,
    weights: Weights,
    values: tuple[float, ...],
    in_place: bool,
    precision: Precision | None,
) -> Tensor:
    precision_code(precision or "full")
    if values[0] <= 0:
        raise ValueError(f"eps is {values[0]}; it must be above 0")
    if fuses(x, mask, weights, precision):
        return fused(layer, x, mask, weights, values, in_place)
    named = dict(zip(WEIGHTS[layer], weights, strict=True))
    return _pair_plain.run(layer, x, mask, named, values, in_place)


def triangle_attention_layer(
    x: Tensor,
    mask: Tensor | None = None,
    *,
    norm_weight: Tensor | None,
    norm_bias: Tensor | None,
    q_weight: Tensor,
    k_weight: Tensor,
    v_weight: Tensor,
    bias_weight: Tensor,
    gate_weight: Tensor,
    out_weight: Tensor,
    ending: bool = False,
    transpose_bias: bool = False,
    inf: float = 1e9,
    eps: float = 1e-5,
    residual: bool = False,
    inplace: bool = False,
    precision: Precision | None = None,
) -> Tensor:
    """Gated attention along the rows of x, or along its columns if `ending`.

    `bias_weight` is `[heads, channels]`. `transpose_bias` exchanges the bias's queries and keys,
    and a key scores `inf * (mask - 1)`. `transition` describes the other arguments.
    """
    weights = norm_weight, norm_bias, q_weight, k_weight, v_weight, bias_weight, gate_weight
    values = eps, residual, ending, transpose_bias, inf
    return _apply("triangle_attention", x, mask, (*weights, out_weight), values, inplace, precision)


def trimul(
    x: Tensor,
    mask: Tensor | None = None,
    *,
    norm_weight: Tensor | None,
    norm_bias: Tensor | None,
    a_weight: Tensor,
    a_gate_weight: Tensor,
    b_weight: Tensor,
    b_gate_weight: Tensor,
    gate_weight: Tensor,
    out_weight: Tensor,
    out_norm_weight: Tensor | None,
    out_norm_bias: Tensor | None,
    incoming: bool = False,
    eps: float = 1e-5,
    residual: bool = False,
    inplace: bool = False,
    precision: Precision | None = None,
) -> Tensor:
    """Triangle multiplication over outgoing edges, or incoming ones. See `transition`."""
    factors = a_weight, a_gate_weight, b_weight, b_gate_weight
    update = gate_weight, out_weight, out_norm_weight, out_norm_bias
    weights = norm_weight, norm_bias, *factors, *update
    return _apply("trimul", x, mask, weights, (eps, residual, incoming), inplace, precision)


def transition(
    x: Tensor,
    mask: Tensor | None = None,
    *,
    norm_weight: Tensor | None,
    norm_bias: Tensor | None,
    a_weight: Tensor,
    b_weight: Tensor,
    out_weight: Tensor,
    eps: float = 1e-5,
    residual: bool = False,
    inplace: bool = False,
    precision: Precision | None = None,
) -> Tensor:
    """Computes `mask * out(silu(a(y)) * b(y))`, where y is the layer norm of x.

    Args:
        x: `[..., channels]`, and `[..., N, N, channels]` for the triangle layers.
        mask: Broadcasts to x without its channels. Boolean, or from 0 to 1.
        norm_weight: `[channels]`, and so is `norm_bias`. The matrices are as `torch.nn.Linear`
            holds them. Each may have any float dtype.
        residual: Add x to the update.
        inplace: Write the result over x.
        precision: For float32 outside 16-bit autocast. By default it follows PyTorch's TF32
            setting. "full" takes PyTorch's own operators, as gradients and CPU tensors do.

    Returns:
        A tensor with the shape and dtype of x.
    """
    weights = norm_weight, norm_bias, a_weight, b_weight, out_weight
    return _apply("transition", x, mask, weights, (eps, residual), inplace, precision)
