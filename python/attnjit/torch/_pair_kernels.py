"""The pair layers on GPU tensors, outside autograd, and their custom operators."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit.torch import _launch, _pair_plain, _rescue

# The names that the library gives to each layer's weights and scalars, in the order of the lists.
_NORM = ("norm_weight", "norm_bias")
WEIGHTS = {
    "triangle_attention": (
        *_NORM,
        *(f"{name}_weight" for name in ("q", "k", "v", "bias", "gate", "out")),
    ),
    "trimul": (
        *_NORM,
        *(f"{name}_weight" for name in ("a", "a_gate", "b", "b_gate", "gate", "out", "out_norm")),
        "out_norm_bias",
    ),
    "transition": (*_NORM, "a_weight", "b_weight", "out_weight"),
}
_SCALARS = {
    "triangle_attention": ("eps", "residual", "ending", "transpose_bias", "inf"),
    "trimul": ("eps", "residual", "incoming"),
    "transition": ("eps", "residual"),
}
_MASK_DTYPES = (torch.bool, torch.float16, torch.bfloat16, torch.float32)
_STRIP = 64  # a row of the factors is a multiple of this
_SPARE_BYTES = 1 << 30  # with more, trimul takes half of its channels at a time

Weights = Sequence[Tensor | None]


def _is_aligned(x: Tensor) -> bool:
    *strides, last = x.stride()
    steps = (stride * x.itemsize for stride in strides)
    return last == 1 and x.data_ptr() % 16 == 0 and not any(step % 16 for step in steps)


def _trimul(
    names: tuple[str, ...], inputs: Weights, scalars: tuple[tuple[str, float], ...], out: Tensor
) -> None:
    """The library makes the factors and the update, and PyTorch's BLAS the product between them."""
    a_weight = inputs[names.index("a_weight")]
    assert a_weight is not None
    hidden, tokens = a_weight.shape[0], out.shape[-2]
    batch, padded = out.shape[:-3].numel(), -(-tokens // _STRIP) * _STRIP
    count = hidden // 2 if 6 * hidden * batch * tokens * padded > _SPARE_BYTES else hidden
    # Rows past the last are never written. They give columns of the product that are never read.
    factors = out.new_empty((2, count, batch, padded, padded), dtype=torch.float16)
    product = out.new_empty((hidden, batch, tokens, padded), dtype=torch.float16)
    written = factors[:, :, :, :tokens]
    a, b = written[0].flatten(0, 1), factors[1].flatten(0, 1).mT
    for first in range(0, hidden, count):
        part = (*scalars, ("first_channel", first))
        _launch.launch("trimul", (*names, "factors"), (*inputs, written), part, "tf32")
        torch.bmm(a, b, out=product[first : first + count].flatten(0, 1))
    _launch.launch("trimul", (*names, "product", "out"), (*inputs, product, out), scalars, "tf32")


def run(
    layer: str,
    x: Tensor,
    mask: Tensor | None,
    weights: Weights,
    values: Sequence[float],
    in_place: bool,
) -> Tensor:
    """Returns a new contiguous tensor, or x."""
    source = x if _is_aligned(x) else x.clone(memory_format=torch.contiguous_format)
    out = source if in_place else x.new_empty(x.shape)
    if mask is not None and mask.dtype not in _MASK_DTYPES:
        mask = mask.float()
    names, inputs = ("x", "mask", *WEIGHTS[layer]), (source, mask, *weights)
    scalars = tuple(zip(_SCALARS[layer], values, strict=True))
    if layer == "trimul" and x.ndim >= 3 and x.numel() != 0:
        _trimul(names, inputs, scalars, out)
    else:
        _launch.launch(layer, (*names, "out"), (*inputs, out), scalars, "tf32")
    return x.copy_(out) if in_place and source is not x else out


def _run_operator(in_place: bool, layer: str, x: Tensor, *arguments: Any) -> Tensor:
    mask, weights, values, rescue = arguments
    named = dict(zip(WEIGHTS[layer], weights, strict=True))
    return _rescue.run(
        layer.replace("_", " ") if rescue else None,
        lambda: run(layer, x, mask, weights, values, in_place),
        lambda: _pair_plain.run(
            layer, x, mask, named, values, in_place, kernels=False
        ).contiguous(),
    )


# Written out, since older PyTorch cannot derive a schema from today's annotations.
_ARGUMENTS = "Tensor? mask, Tensor?[] weights, float[] values, bool rescue"


@torch.library.custom_op(
    "attnjit::pair_layer", mutates_args=(), schema=f"(str layer, Tensor x, {_ARGUMENTS}) -> Tensor"
)
def pair_layer(*arguments: Any) -> Tensor:
    return _run_operator(False, *arguments)


@pair_layer.register_fake
def _pair_layer_fake(_: str, x: Tensor, *arguments: object) -> Tensor:
    return x.new_empty(x.shape)


@torch.library.custom_op(
    "attnjit::pair_layer_",
    mutates_args=("x",),
    schema=f"(str layer, Tensor(a!) x, {_ARGUMENTS}) -> ()",
)
def pair_layer_(*arguments: Any) -> None:
    _run_operator(True, *arguments)
