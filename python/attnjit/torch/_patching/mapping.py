"""A replacement for any class whose weights can be mapped to one of the pair layers."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn

from attnjit._schemas import SCHEMAS
from attnjit.torch import _operators, _pair
from attnjit.torch._patching import pair
from attnjit.torch._patching.replacement import Call, Keep, KernelChoice, Options, Replacement, Role

Map = Callable[[Any, Options], Mapping[str, Any]]
"""From a layer and a call's arguments by name, to the operation's. docs/models.md has the rules."""

_WIDEST_ROWS = 256


def _expanded(given: Mapping[str, Any]) -> dict[str, Any]:
    """Puts a submodule's tensors in its place, and leaves out all that is None."""
    named: dict[str, Any] = {}
    for name, value in given.items():
        if not isinstance(value, nn.Module):
            named[name] = value
        elif name.endswith("norm"):
            named |= {f"{name}_weight": value.weight, f"{name}_bias": getattr(value, "bias", None)}
            named.setdefault("eps", value.eps)
        else:
            named |= {f"{name}_weight": value.weight, f"{name}_offset": value.bias}
    return {name: value for name, value in named.items() if value is not None}


def _sizes(operation: str, named: Mapping[str, Tensor]) -> dict[str, int]:
    channels, inner = named["out_weight"].shape
    if operation != "triangle_attention":
        return {"channels": channels, "hidden": inner}
    heads = named["bias_weight"].shape[0]
    return {"channels": channels, "heads": heads, "head_dim": inner // heads}


def _run(operation: str, to_arguments: Map, call: Call) -> Any:
    named = _expanded(to_arguments(call.module, call.options))
    x, mask = named.pop("x", call.tensors[0]), named.pop("mask", None)
    residual, in_place = named.pop("residual", False), named.pop("inplace", False)
    if x.shape[-1] > _WIDEST_ROWS and (x.ndim < 3 or x.shape[-2] != x.shape[-3]):
        return Keep(None)  # the single representation's, which BLAS serves well
    if reason := _operators.size_refusal(operation, **_sizes(operation, named)):
        return Keep(reason)
    weights = [named.pop(name, None) for name in _pair.WEIGHTS[operation]]
    scalars = SCHEMAS[operation].scalars
    eps, _, *options = (named.pop(scalar.name, scalar.default) for scalar in scalars)
    if unknown := named.keys() - {tensor.name for tensor in SCHEMAS[operation].tensors}:
        return Keep(f"attnjit's takes no {', '.join(sorted(unknown))}")
    layer = pair.Fused(call.module, operation, weights, eps, tuple(options), offsets=named)
    return pair.update(call, layer, x, mask, residual, in_place)


def layer(
    target: str | type, operation: str, to_arguments: Map, plain: Mapping[str, Any] | None = None
) -> Replacement:
    """For the `forward` of a class, which may be given as `package.module.Class`."""
    if operation not in _pair.WEIGHTS:
        raise ValueError(f"operation is {operation!r}; it must be one of {list(_pair.WEIGHTS)}")
    owner = None if isinstance(target, str) else target
    name = f"{owner.__module__}.{owner.__name__}" if owner else target
    run = functools.partial(_run, operation, to_arguments)
    part = operation.replace("_", " ")
    return Replacement(part, Role.PAIR, f"{name}.forward", run, owner=owner, switches=plain or {})


def switching_off(**kernels: Mapping[str, Any]) -> KernelChoice:
    """For each package of kernels, the values of arguments with which a layer goes without it."""

    def with_usable_kernels(options: Options, can_run: Callable[[str], bool]) -> Options:
        unusable = (off for name, off in kernels.items() if not can_run(name))
        return options | {n: value for off in unusable for n, value in off.items() if n in options}

    return with_usable_kernels
