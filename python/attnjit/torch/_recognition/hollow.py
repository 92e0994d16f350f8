"""PyTorch's operators on hollow tensors, which have a shape, a dtype and a device, but no values.

A result's shape and dtype are PyTorch's own answers, under the job's autocast. Meta tensors would
know neither the device nor autocast, and their first use imports much of the compiler.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit.torch import _nested


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Names have no underscores at their ends. None of these operators numbers the positions of a
# dimension, as `arange` and `cumsum` do, and none reads a value for the host.
VIEWS = _names("""
    getitem view reshape flatten unflatten squeeze unsqueeze expand broadcast_to chunk split unbind
    view_as reshape_as expand_as permute transpose swapaxes swapdims movedim moveaxis t T mT detach
""")
CASTS = _names("to type type_as float half bfloat16 bool clone contiguous")
REDUCTIONS = _names("""
    sum mean std var softmax matmul rmatmul mm bmm einsum scaled_dot_product_attention
    linear layer_norm rms_norm
""")
FACTORIES = _names(
    "zeros ones empty rand new_zeros new_ones new_empty zeros_like ones_like empty_like"
)
ELEMENTWISE = _names("""
    add radd iadd sub rsub isub mul rmul imul div rdiv idiv truediv rtruediv itruediv neg pow
    addcmul square sqrt rsqrt reciprocal exp sigmoid silu relu dropout masked_fill where nan_to_num
    clamp eq ne lt le gt ge invert and or setitem copy
""")
_JOINS = _names("cat concat stack pad repeat repeat_interleave")
OPERATORS = VIEWS | CASTS | REDUCTIONS | FACTORIES | ELEMENTWISE | _JOINS

_ON_ROWS = _names("linear layer_norm rms_norm")
_ASSIGNMENTS = _names("__setitem__ __iadd__ __isub__ __imul__ __idiv__ __itruediv__")
_REFUSE_EMPTY = _names("std var")


def like(tensor: Tensor, shape: Sequence[int] | None = None) -> Tensor:
    """It takes the memory of one element."""
    shape = tensor.shape if shape is None else shape
    return torch.empty_strided(shape, (0,) * len(shape), dtype=tensor.dtype, device=tensor.device)


def is_in_place(name: str) -> bool:
    return name in _ASSIGNMENTS or (name.endswith("_") and not name.endswith("__"))


def written_by(name: str, arguments: Any, options: Any) -> Tensor | None:
    """The tensor that an operator of this name writes to, if any."""
    target: Tensor | None = arguments[0] if is_in_place(name) else options.get("out")
    return target


def _on_small_tensors(
    function: Callable[..., Any], arguments: Any, options: Any, first: int
) -> Any:
    """Gives each size a small one of its own. If the `first` is 0, there is nothing to compute."""
    small = {1: 1}

    def shrunk(tensor: Tensor) -> Tensor:
        for size in tensor.shape:
            if size not in small:
                small[size] = first if len(small) == 1 else len(small) + 1
        return like(tensor, [small[size] for size in tensor.shape])

    arguments, options = _nested.replace(Tensor, shrunk, (arguments, options))
    result = function(*arguments, **options)
    real = {own: size for size, own in small.items()}
    return like(result, [real[size] for size in result.shape])


def run(function: Callable[..., Any], name: str, arguments: Any, options: Any) -> Any:
    """One of OPERATORS. It draws nothing and writes to nothing, so real weights may take part."""
    if (target := written_by(name, arguments, options)) is not None:
        return target
    name = name.strip("_")
    if name in VIEWS:
        return function(*arguments, **options)
    if name in _ON_ROWS:
        x, *others = arguments
        no_rows = function(like(x, (0, x.shape[-1])), *others, **options)
        return like(no_rows, (*x.shape[:-1], no_rows.shape[-1]))
    if name == "rand":
        return like(torch.empty(*arguments, **options))
    if name in _JOINS or (name in FACTORIES and not name.endswith("_like")):
        return like(function(*arguments, **options))
    return _on_small_tensors(function, arguments, options, first=2 if name in _REFUSE_EMPTY else 0)
