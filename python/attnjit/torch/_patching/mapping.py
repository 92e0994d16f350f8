"""A replacement for any class whose weights can be mapped to one of the pair layers.

`patch_layer` and every model's folder use it. PyTorch 2.4 must trace it: no `|` of dicts.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from attnjit._schemas import SCHEMAS
from attnjit.torch import _operators, _pair
from attnjit.torch._patching import pair
from attnjit.torch._patching.pair import Fused
from attnjit.torch._patching.replacement import Call, Keep, KernelChoice, Options, Replacement, Role
from attnjit.torch._patching.structure import Submodules

Map = Callable[[Any, Options], Mapping[str, Any]]
"""From a layer and a call's arguments by name, to the operation's. docs/models.md has the rules."""

_WIDEST_ROWS = 256
_FLOAT32_EPS = 2.0**-23  # an RMSNorm's default, in float32
_OF_THE_CALL = "x", "mask", "residual", "inplace"
_TENSORS = {layer: tuple(t.name for t in SCHEMAS[layer].tensors) for layer in _pair.WEIGHTS}
_SCALARS = {layer: tuple((s.name, s.default) for s in SCHEMAS[layer].scalars) for layer in _TENSORS}
_NEEDED = {
    layer: tuple(t.name for t in SCHEMAS[layer].tensors if t.name in names and not t.optional)
    for layer, names in _pair.WEIGHTS.items()
}


def _add_norm(named: dict[str, Any], name: str, norm: Any) -> None:
    named[f"{name}_weight"], named[f"{name}_bias"] = norm.weight, getattr(norm, "bias", None)
    if isinstance(norm, nn.RMSNorm):
        named["rms"] = True


def _expanded(given: Mapping[str, Any]) -> dict[str, Any] | Keep:
    """Puts a submodule's tensors in its place. Leaves out the call's own, and any None."""
    named: dict[str, Any] = {}
    epsilons = []
    for name, value in given.items():
        if name in _OF_THE_CALL:
            continue
        if not isinstance(value, nn.Module):
            named[name] = value
        elif name.endswith("norm"):
            _add_norm(named, name, value)
            epsilons.append(value.eps)
        elif value.__dict__.get("precision") is not None:
            return pair.UNUSUAL_PROJECTION
        else:
            named[f"{name}_weight"], named[f"{name}_offset"] = value.weight, value.bias
    if epsilons and "eps" not in named:
        if epsilons[0] != epsilons[-1]:
            return Keep("its two norms differ in epsilon")
        named["eps"] = _FLOAT32_EPS if epsilons[0] is None else epsilons[0]
    return {name: value for name, value in named.items() if value is not None}


def _size_refusal(operation: str, named: Mapping[str, Tensor]) -> str | None:
    channels, inner = named["out_weight"].shape
    if operation == "triangle_attention":
        heads = named["bias_weight"].shape[0]
        return _operators.size_refusal(
            operation, channels=channels, heads=heads, head_dim=inner // heads
        )
    if channels != named["a_weight"].shape[1]:
        return f"it has {named['a_weight'].shape[1]}, {inner} and {channels} channels"
    return _operators.size_refusal(operation, channels=channels, hidden=inner)


def fused(call: Call, module: Any, operation: str, given: Mapping[str, Any]) -> Fused | Keep:
    """The module, which is the call's or one inside it, from what its `Map` has given."""
    if isinstance(named := _expanded(given), Keep):
        return named
    if any(name not in named for name in _NEEDED[operation]):
        return pair.MISSING_SUBMODULE
    if reason := _size_refusal(operation, named):
        return Keep(reason)
    weights = [named.pop(name, None) for name in _pair.WEIGHTS[operation]]
    eps, _, *options = [named.pop(name, default) for name, default in _SCALARS[operation]]
    # No probe sees a release, some of whose paths would leave a projection's bias out.
    if named and call.is_known:
        return pair.UNUSUAL_PROJECTION
    if unknown := [name for name in named if name not in _TENSORS[operation]]:
        return Keep(f"attnjit's takes no {', '.join(unknown)}")
    return Fused(module, operation, weights, eps, tuple(options), offsets=named or None)


def _run(operation: str, to_arguments: Map, call: Call) -> Any:
    given = to_arguments(call.module, call.options)
    x = call.tensors[0] if given.get("x") is None else given["x"]
    if operation == "transition" and x.shape[-1] > _WIDEST_ROWS:
        if call.is_known or x.ndim < 3 or x.shape[-2] != x.shape[-3]:
            return Keep(None)  # the single representation's, which BLAS serves well
    layer = fused(call, call.module, operation, given)
    mask, residual, in_place = given.get("mask"), given.get("residual"), given.get("inplace")
    return pair.update(call, layer, x, mask, bool(residual), bool(in_place))


def layer(
    target: str | type,
    operation: str,
    to_arguments: Map,
    plain: Mapping[str, Any] | None = None,
    *,
    reads: tuple[str, ...] = (),
    skips: Submodules | None = None,
) -> Replacement:
    """For the `forward` of a class, which may be given as `package.module.Class`.

    A release that is known by its digests needs `reads` and `skips`, which `Replacement` explains.
    """
    if operation not in _pair.WEIGHTS:
        raise ValueError(f"operation is {operation!r}; it must be one of {list(_pair.WEIGHTS)}")
    owner = None if isinstance(target, str) else target
    name = f"{owner.__module__}.{owner.__name__}" if owner else target
    run = functools.partial(_run, operation, to_arguments)
    part = operation.replace("_", " ")
    return Replacement(
        part, Role.PAIR, f"{name}.forward", run, reads, skips or {}, owner, plain or {}
    )


@dataclasses.dataclass(frozen=True)
class Step:
    """One layer of a block, as the block calls it."""

    name: str
    operation: str
    to_arguments: Map
    options: Options | None = None
    is_turned: bool = False
    """Whether the block exchanges rows and columns around it."""


def layers_of(call: Call, steps: Sequence[Step]) -> list[Fused | Keep]:
    layers = []
    for step in steps:
        module = getattr(call.module, step.name)
        given = dict(step.to_arguments(module, step.options or {}))
        if step.is_turned:
            given["ending"] = not given["ending"]
        layers.append(fused(call, module, step.operation, given))
    return layers


def switching_off(**kernels: Mapping[str, Any]) -> KernelChoice:
    """For each package of kernels, the values of arguments with which a layer goes without it."""

    def with_usable_kernels(options: Options, can_run: Callable[[str], bool]) -> Options:
        unusable = (off for name, off in kernels.items() if not can_run(name))
        return options | {n: value for off in unusable for n, value in off.items() if n in options}

    return with_usable_kernels
