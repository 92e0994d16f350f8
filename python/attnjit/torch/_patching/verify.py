"""Runs a replaced layer beside the model's own, on copies of a real call's tensors."""

import contextlib
import copy
import dataclasses
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from attnjit import _ledger
from attnjit.torch import _nested, _rescue
from attnjit.torch._measure import relative_error, timed
from attnjit.torch._patching import context
from attnjit.torch._patching.context import Kernels
from attnjit.torch._patching.replacement import Call, Replacement, Role
from attnjit.torch._precision import float32_precision, full_products

# How much further from full float32 attnjit may be than the model's own layer is, or else than it
# would be with its products at the precision that was asked for. A GPU may give more than that.
_TIMES_STOCK = 1.5
_TIMES_ASKED = 2.0
_SLACK = 1e-5  # for float32's own rounding
_MANTISSA_BITS = {"tf32": 10, "bf16": 7}

_PRODUCTS = frozenset(
    ("linear", "matmul", "__matmul__", "bmm", "einsum", "conv2d", "scaled_dot_product_attention")
)


class _RoundedProducts(TorchFunctionMode):
    """Gives the operands of matrix products so many bits of mantissa."""

    def __init__(self, bits: int) -> None:
        super().__init__()
        self._unit = 1 << (23 - bits)

    def _round(self, tensor: Tensor) -> Tensor:
        if tensor.dtype != torch.float32 or tensor.ndim < 2:
            return tensor
        return ((tensor.view(torch.int32) + self._unit // 2) & -self._unit).view(torch.float32)

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = dict(options or {})
        if getattr(function, "__name__", "") in _PRODUCTS:
            arguments = (*_nested.replace(Tensor, self._round, arguments[:3]), *arguments[3:])
            options |= {
                n: self._round(options[n]) for n in ("query", "key", "value") if n in options
            }
        return function(*arguments, **options)


def _in_float32(call: Call, mantissa_bits: int | None = None) -> Any:
    """The model's own layer on PyTorch's kernels, with no autocast and no TF32."""

    def widen(tensor: Tensor) -> Tensor:
        return tensor.to(torch.float32 if tensor.is_floating_point() else tensor.dtype, copy=True)

    options = _nested.replace(Tensor, widen, call.options)
    wide = dataclasses.replace(call, module=copy.deepcopy(call.module).float(), options=options)
    with (
        context.changed(only_stock=Kernels.PLAIN),
        full_products(),
        torch.autocast(call.tensors[0].device.type, enabled=False),
        _RoundedProducts(mantissa_bits) if mantissa_bits else contextlib.nullcontext(),
    ):
        return wide.run_stock(plain=True)


def reference_and_bound(
    call: Call, own_result: Any, distance: Callable[[Any, Any], float] = relative_error
) -> tuple[Any, float]:
    """The model's own result in full float32, and how far from it attnjit's may be."""
    reference = _in_float32(call)
    bound = _TIMES_STOCK * distance(own_result, reference)
    if bits := _MANTISSA_BITS.get(call.precision or float32_precision()):
        bound = max(bound, _TIMES_ASKED * distance(_in_float32(call, bits), reference))
    return reference, bound


def _measure(replacement: Replacement, call: Call) -> tuple[float, float, float, float]:
    """The error, its bound, and the seconds of the replacement and of the model's own layer."""
    device = call.tensors[0].device
    with context.changed(only_stock=Kernels.OWN):
        reference, bound = reference_and_bound(call, call.copy().run_stock())
        _, stock_seconds = timed(call.copy().run_stock, device)
    again = call.copy()
    result, seconds = timed(lambda: replacement.run(again), device)
    return relative_error(result, reference), bound + _SLACK, seconds, stock_seconds


def check(replacement: Replacement, call: Call) -> None:
    """A check that cannot be made, as for a lack of memory, fails. The job goes on."""
    name = str(list(call.tensors[0].shape))
    try:
        if replacement.role is Role.BLOCK:
            call.copy().run_stock()  # checks its layers, which its replacement does not call
        figures = _measure(replacement, call)
    except _rescue.FAILURES as error:
        name += f" could not be checked ({_rescue.reason_for(error)})"
        figures = math.nan, math.nan, 0.0, 0.0
    _ledger.add_check(_ledger.Check(replacement.part, name, *figures))
