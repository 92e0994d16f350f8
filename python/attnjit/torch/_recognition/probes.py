"""Runs a layer's own method and its replacement on the same random weights and inputs."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from attnjit.torch import _nested, _plain
from attnjit.torch._generators import Generators
from attnjit.torch._patching import context
from attnjit.torch._patching.context import Kernels
from attnjit.torch._patching.replacement import Call, Keep, Options, Replacement, Role
from attnjit.torch._precision import asked_dtype, full_products
from attnjit.torch._recognition import Differs
from attnjit.torch._recognition.audit import Audit
from attnjit.torch._recognition.fingerprint import Fingerprint, State, copy_of_attributes

_SMALL_LENGTHS = 13, 5, 3, 2  # for the longest dimension, the next, and so on
_PADDING = 2
_ROW_SCALES = 0.003, 1.0, 1.0, 4.0  # the first makes a norm's epsilon matter
_WEIGHT_SCALES = 1.0, 0.05  # the second does so for a norm of products

# On the relative error of a whole result. Any one position may have ten times as much.
_EXACT_BOUND = 2e-5
_BOUND = 5e-3
_BFLOAT16_BOUND = 3e-2
_AT_ONE_POSITION = 10


def is_mask(name: str, tensor: Tensor) -> bool:
    return tensor.dtype == torch.bool or name.endswith(("mask", "visibility"))


def named_tensors(options: Options) -> list[tuple[str, Tensor]]:
    return [(name, t) for name, value in options.items() for t in _nested.find(Tensor, value)]


def shapes_with(
    wanted: Sequence[int], replacement: Replacement, call: Call
) -> list[tuple[int, ...]]:
    """For the call's tensors. Attention's arguments do not tell lengths from heads, and stay."""
    tensors = named_tensors(call.options)
    if replacement.role is Role.ATTENTION:
        return [tuple(tensor.shape) for _, tensor in tensors]
    lengths = [t.shape if is_mask(name, t) else t.shape[:-1] for name, t in tensors]
    sizes = sorted({size for own in lengths for size in own if size > 1}, reverse=True)
    other = dict(zip(sizes, wanted, strict=False))
    return [
        (*(other.get(size, min(size, 2)) for size in own), *tensor.shape[len(own) :])
        for own, (_, tensor) in zip(lengths, tensors, strict=True)
    ]


def small_shapes(replacement: Replacement, call: Call) -> list[tuple[int, ...]]:
    return shapes_with(_SMALL_LENGTHS, replacement, call)


def twin_of(
    module: nn.Module, switches: Mapping[str, Any], weight_for: Callable[[str, Any], Any]
) -> nn.Module:
    """A layer with the same settings but for `switches`, which a trial may change."""
    twin = object.__new__(type(module))
    attributes = vars(twin)
    attributes.update(copy_of_attributes(module))
    attributes.update({name: value for name, value in switches.items() if name in attributes})
    attributes.pop("forward", None)  # activation checkpointing's, which calls the original
    for name, weight in module._parameters.items():
        twin._parameters[name] = None if weight is None else weight_for(name, weight)
    for name, child in module._modules.items():
        twin._modules[name] = None if child is None else twin_of(child, switches, weight_for)
    return twin


class _Sample:
    """Draws from a generator of its own. An `exact` one is in float32, and has padding."""

    def __init__(self, device: torch.device, exact: bool, weight_scale: float = 1.0) -> None:
        self._generator = torch.Generator(device).manual_seed(0)
        self._device, self._exact, self._weight_scale = device, exact, weight_scale

    def _normal(self, shape: tuple[int, ...]) -> Tensor:
        return torch.randn(shape, generator=self._generator, device=self._device, dtype=torch.float)

    def _like(self, value: Tensor, real: Tensor) -> Tensor:
        return value.to(torch.float32 if self._exact and real.is_floating_point() else real.dtype)

    def weight(self, name: str, real: Tensor) -> nn.Parameter:
        value = self._normal(real.shape)
        if real.ndim > 1:
            value *= self._weight_scale * real.shape[-1] ** -0.5
        else:
            value = 1 + 0.3 * value if name == "weight" else 0.3 * self._weight_scale * value
        return nn.Parameter(self._like(value, real), requires_grad=False)

    def _mask(self, shape: tuple[int, ...], padded: bool) -> Tensor:
        mask = self._normal(shape) > -0.7
        if mask.ndim:
            mask[..., 0] = True
        if mask.ndim > 1 and shape[-1] == shape[-2]:
            mask[..., 0, :] = True
            if padded and shape[-1] > 2 * _PADDING:
                mask[..., -_PADDING:, :] = mask[..., -_PADDING:] = False
        return mask

    def _values(self, shape: tuple[int, ...]) -> Tensor:
        scales = torch.tensor(_ROW_SCALES, device=self._device)
        rows = (*shape[:-1], 1)[: len(shape)]
        choice = torch.randint(len(scales), rows, generator=self._generator, device=self._device)
        return self._normal(shape).add_(0.2).mul_(scales[choice])

    def arguments(self, replacement: Replacement, call: Call) -> Options:
        is_layer = replacement.role is not Role.ATTENTION
        real_shapes = [tuple(tensor.shape) for _, tensor in named_tensors(call.options)]
        shapes = iter(small_shapes(replacement, call) if self._exact else real_shapes)

        def draw(name: str, real: Tensor) -> Tensor:
            shape = next(shapes)
            if is_mask(name, real):
                return self._like(self._mask(shape, self._exact and is_layer), real)
            if not real.is_floating_point():
                raise Differs(f"its argument {name} holds integers, which no probe can vary")
            return self._like(self._values(shape) if is_layer else self._normal(shape), real)

        return {
            name: _nested.replace(Tensor, lambda real, name=name: draw(name, real), value)  # type: ignore[misc]
            for name, value in call.options.items()
        }


def _error(found: Tensor, expected: Tensor) -> float:
    if found.shape != expected.shape:
        return math.inf
    if not found.numel():
        return 0.0
    sizes = expected.float().norm(dim=-1)
    errors = (found.float() - expected.float()).norm(dim=-1)
    usual = sizes.square().mean().sqrt().clamp(min=1e-30)
    whole = errors.square().mean().sqrt() / usual
    worst = (errors / sizes.maximum(usual)).max()
    error = float(whole.maximum(worst / _AT_ONE_POSITION))
    return math.inf if math.isnan(error) else error


def _compare(found: Any, expected: Any, bound: float, where: str) -> None:
    ours, own = _nested.leaves(found), _nested.leaves(expected)
    if list(map(type, ours)) != list(map(type, own)) or type(found) is not type(expected):
        raise Differs("it returns something else than attnjit's")
    for one, other in zip(ours, own, strict=True):
        error = _error(one, other) if isinstance(one, Tensor) else float(one != other)
        if error > bound:
            raise Differs(f"it differs from attnjit's by {error:.1e} {where}")


def _compare_writes(before: list[Tensor], ours: list[Tensor], own: list[Tensor]) -> None:
    for original, one, other in zip(before, ours, own, strict=True):
        if torch.equal(other, original) and not torch.equal(one, original):
            raise Differs("attnjit's would write to an argument that it leaves alone")
        if torch.equal(one, original) and not torch.equal(other, original):
            raise Differs("it writes to an argument that attnjit's would leave alone")


@contextlib.contextmanager
def _in_float32(device: torch.device) -> Iterator[None]:
    with full_products(), torch.autocast(device.type, enabled=False), _plain.forced():
        yield


def _run_own(call: Call, fingerprint: Fingerprint) -> tuple[Any, set[float]]:
    """Also gives the constants that it has used."""
    tensors = named_tensors(call.options)
    varying = [tensor for name, tensor in tensors if not is_mask(name, tensor)]
    audit = Audit(varying, [*call.module.parameters(), *(tensor for _, tensor in tensors)])
    state = State(list(call.module.modules()))
    try:
        with audit:
            result = call.run_stock(plain=True)
    finally:
        has_changed = not (state.is_current() and fingerprint.code.is_current())
        if has_changed:
            fingerprint.code.restore()
    if audit.refusal or has_changed:
        raise Differs(audit.refusal or "it changes its own state as it runs")
    return result, audit.constants


def _probe(
    replacement: Replacement, call: Call, fingerprint: Fingerprint, sample: _Sample, bound: float
) -> set[float] | Keep:
    device, exact = call.tensors[0].device, bound == _EXACT_BOUND
    twin = twin_of(call.module, replacement.switches, sample.weight)
    original = dataclasses.replace(call, module=twin, options=sample.arguments(replacement, call))
    our_call, own_call = original.copy(), original.copy() if exact else original
    tensors = [_nested.find(Tensor, each.options) for each in (original, our_call, own_call)]
    start = Generators(device)
    try:
        with context.changed(only_stock=Kernels.PLAIN):
            if isinstance(found := replacement.run(our_call), Keep):
                return found
            after_ours = Generators(device)
            start.restore()
            expected, constants = _run_own(own_call, fingerprint)
            after_own = Generators(device)
    finally:
        start.restore()
    _compare(found, expected, bound, "on a probe" if exact else "at this job's size")
    if exact:
        _compare_writes(*tensors)
    if not after_ours.are_as(after_own):
        raise Differs("it draws other random numbers than attnjit's")
    return constants


def exactly(replacement: Replacement, call: Call, fingerprint: Fingerprint) -> set[float] | Keep:
    """On small inputs in float32, with PyTorch's operators for the kernels. Gives the constants."""
    device = call.tensors[0].device
    # At this precision every layer is served, and the plain operators are exact regardless.
    call = dataclasses.replace(call, settings=dataclasses.replace(call.settings, precision="tf32"))
    with _in_float32(device):
        for scale in _WEIGHT_SCALES:
            sample = _Sample(device, exact=True, weight_scale=scale)
            outcome = _probe(replacement, call, fingerprint, sample, _EXACT_BOUND)
            if isinstance(outcome, Keep):
                break
    return outcome


def at_full_size(
    replacement: Replacement, call: Call, fingerprint: Fingerprint, constants: set[float]
) -> Keep | None:
    """With the call's own shapes, dtypes and kernels, since the code may branch on any of them."""
    dtypes = {dtype for tensor in call.tensors for dtype in (tensor.dtype, asked_dtype(tensor))}
    is_coarse = torch.bfloat16 in dtypes or call.precision == "bf16"
    sample = _Sample(call.tensors[0].device, exact=False)
    used = _probe(replacement, call, fingerprint, sample, _BFLOAT16_BOUND if is_coarse else _BOUND)
    if isinstance(used, Keep):
        return used
    if others := used - constants:  # whose effect may hide in the rounding
        raise Differs(f"it uses the number {min(others):g} at this job's size, and not on a probe")
    return None
