"""PyTorch's operators on hollow tensors, which have a shape, a dtype and a device, but no values.

A result's shape and dtype are PyTorch's own answers, under the job's autocast. Meta tensors would
know neither the device nor autocast, and their first use imports much of the compiler.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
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


_answers: dict[Hashable, tuple[torch.Size, torch.dtype, torch.device]] = {}


def _new(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.empty_strided(shape, (0,) * len(shape), dtype=dtype, device=device)


def like(tensor: Tensor, shape: Sequence[int] | None = None) -> Tensor:
    """It takes the memory of one element."""
    return _new(tensor.shape if shape is None else shape, tensor.dtype, tensor.device)


@functools.cache
def is_in_place(name: str) -> bool:
    return name in _ASSIGNMENTS or (name.endswith("_") and not name.endswith("__"))


def written_by(name: str, arguments: Any, options: Any) -> Tensor | None:
    """The tensor that an operator of this name writes to, if any."""
    target: Tensor | None = arguments[0] if is_in_place(name) else options.get("out")
    return target


def _on_small_tensors(
    function: Callable[..., Any], arguments: Any, options: Any, first: int, last_stays: bool
) -> Tensor:
    """Gives each size a small one of its own. If the `first` is 0, there is nothing to compute.

    With `last_stays`, only the first tensor shrinks, and keeps its last size. The small call is the
    same at any length, so its answer is remembered.
    """
    leaves = _nested.leaves((*arguments, *options.values()))
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    small, shapes = {1: 1}, {}
    for tensor in tensors[:1] if last_stays else tensors:
        for size in tensor.shape:
            if size not in small:
                small[size] = first if len(small) == 1 else len(small) + 1
        shapes[id(tensor)] = (
            (0, tensor.shape[-1]) if last_stays else tuple(small[n] for n in tensor.shape)
        )

    def described(t: Tensor) -> Hashable:
        return shapes.get(id(t), t.shape), t.dtype, t.device

    def shrunk(t: Tensor) -> Tensor:
        return like(t, shapes[id(t)]) if id(t) in shapes else t

    kind = "cuda" if tensors[0].is_cuda else tensors[0].device.type
    autocast = torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind)
    given = [described(x) if isinstance(x, Tensor) else (type(x), x) for x in leaves]
    if (key := (function, autocast, *options, *given)) not in _answers:
        arguments, options = _nested.replace(Tensor, shrunk, (arguments, options))
        result = function(*arguments, **options)
        _answers[key] = result.shape, result.dtype, result.device
    shape, dtype, device = _answers[key]
    if last_stays:
        return _new((*tensors[0].shape[:-1], shape[-1]), dtype, device)
    real = {own: size for size, own in small.items()}
    return _new([real[size] for size in shape], dtype, device)


def _made(function: Callable[..., Any], name: str, arguments: Any, options: Any) -> Tensor:
    """The result of a factory that takes sizes."""
    source = arguments[:1] if name.startswith("new_") else ()
    others = {name: value for name, value in options.items() if name not in ("size", "generator")}
    sizes = _nested.leaves((arguments[len(source) :], options.get("size", ())))
    return like((torch.empty if name == "rand" else function)(*source, (0,), **others), sizes)


def _repeated(x: Tensor, repeats: int, dim: int) -> Tensor:
    shape = list(x.shape)
    shape[dim] *= int.__index__(repeats)  # a tensor of counts raises
    return like(x, shape)


def run(function: Callable[..., Any], name: str, arguments: Any, options: Any) -> Any:
    """One of OPERATORS. It draws nothing and writes to nothing, so real weights may take part."""
    if (target := written_by(name, arguments, options)) is not None:
        return target
    name = name.strip("_")
    if name in VIEWS:
        return function(*arguments, **options)
    if name in FACTORIES and not name.endswith("_like"):
        return _made(function, name, arguments, options)
    if name == "repeat_interleave":
        return _repeated(*arguments, **options)
    if name in _JOINS:
        return like(function(*arguments, **options))
    first = 2 if name in _REFUSE_EMPTY else 0
    return _on_small_tensors(function, arguments, options, first, last_stays=name in _ON_ROWS)
