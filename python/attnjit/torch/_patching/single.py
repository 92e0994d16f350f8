"""The single representation's half of a Pairformer block, as one call."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit import _models
from attnjit.torch import _operators, _pair
from attnjit.torch._patching import held, pair, serve
from attnjit.torch._patching.replacement import Call, Keep, Replacement, Role
from attnjit.torch._patching.structure import Submodules
from attnjit.torch._precision import asked_dtype, float32_precision

PART = "single block"
_PARTS_INSIDE = frozenset(("attention", "pair bias"))
_NORMS = "attention_norm", "z_norm", "transition_norm"
_LINEARS = "q", "k", "v", "gate", "o", "z", "a", "b", "down"


@dataclasses.dataclass
class Layers:
    """A block's modules. The norms are in the order of _NORMS, and the others of _LINEARS."""

    holders: Sequence[Any]
    """The block's own submodules that have the rest."""
    norms: Sequence[Any]
    linears: Sequence[Any]
    heads: int
    inf: float | None = None


def _weights(layers: Layers) -> _operators.Fixed | None:
    """None if the kernels do not serve such layers."""
    q, *others = layers.linears
    if pair.inner_objection(others, q, *layers.norms) or vars(q).get("precision") is not None:
        return None
    tensors = {f"{name}_weight": m.weight for name, m in zip(_LINEARS, layers.linears, strict=True)}
    for name, norm in zip(_NORMS, layers.norms, strict=True):
        tensors |= {f"{name}_weight": norm.weight, f"{name}_bias": norm.bias}
    tensors["q_bias"] = q.bias
    needed = [tensors[name] for name in tensors if not name.startswith(("z_", "q_bias"))]
    if any(tensor is None or tensor.dtype != torch.float32 for tensor in needed):
        return None
    (heads, z_channels), (hidden, channels) = tensors["z_weight"].shape, tensors["a_weight"].shape
    sizes = {"channels": channels, "heads": heads, "hidden": hidden, "z_channels": z_channels}
    is_usual = heads == layers.heads and q.weight.shape == (channels, channels)
    if not is_usual or len({norm.eps for norm in layers.norms}) > 1:
        return None
    if pair.tensor_objection(*tensors.values()) or _operators.size_refusal("single_block", **sizes):
        return None
    return _operators.Fixed({**tensors, "eps": layers.norms[0].eps, "inf": layers.inf})


def _run(describe: Callable[[Any], Layers | None], call: Call) -> Any:
    """It gives no reason to keep the block: the layers that it then calls give their own."""
    m, options = call.module, call.options
    s, z, mask = options["s"], options["z"], options["mask"]
    if m.training or not held.is_possible() or not _PARTS_INSIDE.isdisjoint(call.settings.keep):
        return Keep(None)
    fits = (
        s.ndim in (2, 3)
        and z.shape[:-1] == (*s.shape[:-1], s.shape[-2])
        and pair.is_mask_of(mask, s)
    )
    if not fits or torch.float64 in (s.dtype, z.dtype) or pair.tensor_objection(s, z, mask):
        return Keep(None)
    if (weights := held.get(m, PART)) is None:
        if (layers := describe(m)) is None or (weights := _weights(layers)) is None:
            return Keep(None)
        held.put(m, PART, weights, layers.holders)
    precision = (
        (call.precision or float32_precision()) if asked_dtype(s) == torch.float32 else "tf32"
    )
    arguments = weights.beside(
        s=s.float() if s.ndim == 3 else s.float()[None],
        z=z if s.ndim == 3 else z[None],
        mask=mask if mask is None or mask.dtype in _pair.MASK_DTYPES else mask.float(),
        masks_transition=options.get("masks_transition", False),
    )
    out = _operators.call("single_block", arguments, "full" if precision == "full" else "tf32")[0]
    out = out if s.ndim == 3 else out[0]
    # A probe holds unknown source to its writes too. No release reads the old s again.
    return (
        s.copy_(out)
        if options.get("in_place") and _models.is_fork(type(m).__module__)
        else out.to(s.dtype)
    )


def update(
    describe: Callable[[Any], Layers | None], skips: Submodules, stock: Callable[..., Tensor]
) -> Callable[..., Tensor]:
    """Gives a function from a block's call, and the options `s`, `z` and `mask`, to the new s.

    No model has a method for just this, so `stock` repeats those lines of the block's.
    """
    replacement = Replacement(
        PART, Role.BLOCK, "block.single", functools.partial(_run, describe), (), skips
    )

    def updated(call: Call, **options: Any) -> Tensor:
        own = Call(call.module, options, stock, call.settings, fingerprint=call.fingerprint)
        s: Tensor = serve.serve(replacement, own, None)
        return s

    return updated
