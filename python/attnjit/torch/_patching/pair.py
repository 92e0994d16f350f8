"""A model's pair layers and blocks as calls of the fused kernels, for inference."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit._library import Precision
from attnjit.torch import _attention, _launch, _operators, _pair
from attnjit.torch._patching import held
from attnjit.torch._patching.replacement import Call, Keep

MISSING_SUBMODULE = Keep("a submodule of it is missing")
UNUSUAL_PROJECTION = Keep("a projection has a bias or a precision of its own")


@dataclasses.dataclass
class Fused:
    """One module's weights and options, in the order that its kernels take them."""

    module: Any
    operation: str
    weights: Sequence[Tensor | None]
    eps: float
    options: tuple[float, ...] = ()
    precision: Precision | None = None  # `fit` sets it
    offsets: dict[str, Tensor] | None = None
    fixed: _operators.Fixed | None = dataclasses.field(default=None, kw_only=True)
    """Its weights and options, for calls that add the residual."""

    def run(self, x: Tensor, mask: Tensor | None, residual: bool, in_place: bool) -> Tensor:
        values = self.eps, residual, *self.options
        rescue = torch.compiler.is_compiling()
        arguments = self.operation, x, mask, self.weights, values, in_place, rescue
        return _pair.fused(
            *arguments, precision=self.precision, offsets=self.offsets, fixed=self.fixed
        )


def inner_objection(linears: Sequence[Any], *norms: Any) -> Keep | None:
    if any(part is None for part in (*linears, *norms)):
        return MISSING_SUBMODULE
    if any(m.bias is not None or m.__dict__.get("precision") is not None for m in linears):
        return UNUSUAL_PROJECTION
    return None


def tensor_objection(x: Tensor, *others: Tensor | None) -> Keep | None:
    if not _attention.on_gpu(x):
        return Keep("it is not on a GPU")
    if not torch.compiler.is_compiling() and not _launch.are_plain(x, *others):
        return Keep("it has tensors of a subclass")
    return Keep("it needs gradients") if _attention.needs_gradient(x, *others) else None


def is_mask_of(mask: Tensor | None, x: Tensor) -> bool:
    """Whether it broadcasts to x without its channels."""
    if mask is None or mask.shape == x.shape[:-1]:
        return True
    sizes = zip(reversed(mask.shape), reversed(x.shape[:-1]), strict=False)
    return mask.ndim < x.ndim and all(own in (1, size) for own, size in sizes)


def fit(
    layer: Fused | Keep, x: Tensor, mask: Tensor | None, precision: Precision | None
) -> Fused | Keep:
    """The layer, if its kernels serve this call."""
    if isinstance(layer, Keep):
        return layer
    if (keep := tensor_objection(x, mask, *layer.weights)) is not None:
        return keep
    is_square = layer.operation == "transition" or x.shape[-2] == x.shape[-3]
    if x.ndim > 5 or not is_square or not is_mask_of(mask, x):
        return Keep("its input has an unusual shape")
    if not _pair.fuses(x, mask, layer.weights, precision):
        return Keep(f"it runs in full float{64 if x.dtype == torch.float64 else 32}")
    layer.precision = precision
    return layer


def update(
    call: Call,
    layer: Fused | Keep,
    x: Tensor,
    mask: Tensor | None,
    residual: bool = False,
    in_place: bool = False,
) -> Tensor | Keep:
    if call.applied:
        return x if residual else x.new_zeros(()).expand_as(x)
    layer = fit(layer, x, mask, call.precision)
    return layer if isinstance(layer, Keep) else layer.run(x, mask, residual, in_place)


def _fitted(
    call: Call,
    find_layers: Callable[[], Sequence[Fused | Keep]],
    z: Tensor,
    mask: Tensor | None,
    order: Hashable,
) -> list[Fused] | None:
    """A block's layers, if the kernels serve them all."""
    purpose, can_hold = ("pair block", order, call.precision), held.is_possible()
    if can_hold and (known := held.get(call.module, purpose)):
        # What it asks of z and the mask is the same for all, and the first is a triangle layer.
        return known if fit(known[0], z, mask, call.precision) is known[0] else None
    fitted = [fit(layer, z, mask, call.precision) for layer in find_layers()]
    fused = [layer for layer in fitted if isinstance(layer, Fused)]
    if len(fused) != len(fitted):
        return None
    if can_hold:
        for layer in fused:
            layer.fixed = _pair.fix(
                layer.operation, layer.weights, (layer.eps, True, *layer.options)
            )
        held.put(call.module, purpose, fused, [layer.module for layer in fused])
    return fused


def block(
    call: Call,
    find_layers: Callable[[], Sequence[Fused | Keep]],
    z: Tensor,
    in_place: bool,
    mask_transition: bool = False,
    names: tuple[str, str] = ("z", "pair_mask"),
    order: Hashable = None,
) -> Tensor | Keep:
    """Adds each layer's update to z inside its kernel, which saves a pass over z for each.

    `names` are those of z and its mask among the call's options. `order` is whatever the layers
    depend on beside the block's submodules. It gives no reason to keep the block: the layers that
    it then calls give their own.
    """
    if call.module.training:
        return Keep(None)
    mask = call.options[names[1]]
    if (fused := _fitted(call, find_layers, z, mask, order)) is None:
        return Keep(None)
    for layer in fused:
        masked = mask_transition or layer.operation != "transition"
        z = layer.run(z, mask if masked else None, residual=True, in_place=in_place)
        in_place = True
        # A layer that fails has written nothing, so the model's own code can go on from here.
        call.options[names[0]], call.applied = z, (*call.applied, layer.module)
    call.can_start_again = False
    return z
