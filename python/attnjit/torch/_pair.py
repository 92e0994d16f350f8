"""The public pair layers, and the choice between their kernels and PyTorch's operators."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit._library import Error, Precision, precision_code
from attnjit._schemas import SCHEMAS
from attnjit.torch import _attention, _operators, _pair_plain
from attnjit.torch._precision import asked_dtype, float32_precision

Weights = Sequence[Tensor | None]

# A layer's weights and the values of its scalars come in the order of its schema.
_LAYERS = "triangle_attention", "trimul", "transition"
WEIGHTS = {
    layer: tuple(t.name for t in SCHEMAS[layer].tensors if t.replaced_by == "packed_weights")
    for layer in _LAYERS
}
_SCALARS = {layer: tuple(scalar.name for scalar in SCHEMAS[layer].scalars) for layer in _LAYERS}
MASK_DTYPES = (torch.bool, torch.float16, torch.bfloat16, torch.float32)


def _without_kernels(layer: str, x: Tensor, mask: Tensor | None = None, **given: Any) -> Tensor:
    return _pair_plain.run(layer, x, mask, given, False, kernels=False)


for _layer in _LAYERS:
    _operators.PLAIN[_layer] = functools.partial(_without_kernels, _layer)


def _by_name(layer: str, weights: Weights, values: Sequence[float]) -> dict[str, Any]:
    named: dict[str, Any] = dict(zip(WEIGHTS[layer], weights, strict=True))
    for name, value in zip(_SCALARS[layer][: len(values)], values, strict=True):
        named[name] = value or None  # 0 stands for the default
    return named


def _precision_for(x: Tensor, precision: Precision | None) -> Precision:
    if asked_dtype(x) != torch.float32:
        return "tf32"
    return "full" if (precision or float32_precision()) == "full" else "tf32"


def fuses(x: Tensor, mask: Tensor | None, weights: Weights, precision: Precision | None) -> bool:
    """Whether the kernels serve such a call, its widths aside."""
    if not _attention.on_gpu(x) or _attention.needs_gradient(x, mask, *weights):
        return False
    if x.dtype in (torch.float16, torch.bfloat16):
        return _precision_for(x, precision) != "full"
    return x.dtype == torch.float32


def fix(layer: str, weights: Weights, values: tuple[float, ...]) -> _operators.Fixed:
    return _operators.Fixed(_by_name(layer, weights, values))


def fused(
    layer: str,
    x: Tensor,
    mask: Tensor | None,
    weights: Weights,
    values: tuple[float, ...],
    in_place: bool,
    rescue: bool = False,
    *,
    precision: Precision | None,
    offsets: Mapping[str, Tensor] | None = None,
    fixed: _operators.Fixed | None = None,
) -> Tensor:
    """With `rescue`, a traced call falls back to PyTorch's operators if its kernels fail.

    `offsets` are the projections' biases, by name. `fixed` is what `fix` has made of the same
    weights and values.
    """
    if mask is not None and mask.dtype not in MASK_DTYPES:
        mask = mask.float()
    given = {"x": x, "mask": mask, "out": x if in_place else None}
    # Not `|`, which the compiler of PyTorch 2.4 cannot trace.
    arguments: Any = (
        fixed.beside(**given) if fixed else {**given, **_by_name(layer, weights, values)}
    )
    if offsets is not None:
        arguments.update(offsets)
    return _operators.call(layer, arguments, _precision_for(x, precision), rescue)[0]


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
        # At full precision, PyTorch's operators serve what is past the library's limits.
        is_full = _precision_for(x, precision) == "full"
        try:
            return fused(layer, x, mask, weights, values, in_place, is_full, precision=precision)
        except Error as error:
            if not is_full or error.status not in ("unsupported", "invalid_argument"):
                raise
    return _pair_plain.run(layer, x, mask, _by_name(layer, weights, values), in_place)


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
            setting. Gradients and CPU tensors take PyTorch's own operators.

    Returns:
        A tensor with the shape and dtype of x.
    """
    weights = norm_weight, norm_bias, a_weight, b_weight, out_weight
    return _apply("transition", x, mask, weights, (eps, residual), inplace, precision)
