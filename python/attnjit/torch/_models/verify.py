"""Runs a replaced layer beside the model's own, on copies of a real call's tensors."""

import contextlib
import copy
import dataclasses
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from attnjit import _ledger
from attnjit.torch import _nested
from attnjit.torch._measure import relative_error, timed
from attnjit.torch._models.layer import Call, Keep, Layer
from attnjit.torch._precision import full_products

_TIMES_STOCK = 1.5  # attnjit may be this much further from full float32 than the model's own layer
# What is allowed beyond that, for float32's own rounding or a precision that the user asked for.
_SLACK = {None: 1e-5, "full": 1e-5, "tf32": 2e-3, "bf16": 2e-2}


class _State(threading.local):
    only_stock: dict[str, bool] | None = None
    """While set, every patched method runs `Call.run_stock` with these arguments."""


state = _State()
_seen: set[tuple[object, ...]] = set()


@contextlib.contextmanager
def _only_stock(**kernels: bool) -> Iterator[dict[str, bool]]:
    state.only_stock = kernels
    try:
        yield kernels
    finally:
        state.only_stock = None


def _copy(call: Call) -> Call:
    return dataclasses.replace(call, options=_nested.replace(Tensor, Tensor.clone, call.options))


def _reference(call: Call, device: str) -> Any:
    def widen(tensor: Tensor) -> Tensor:
        return tensor.to(torch.float32 if tensor.is_floating_point() else tensor.dtype, copy=True)

    options = _nested.replace(Tensor, widen, call.options)
    wide = dataclasses.replace(call, module=copy.deepcopy(call.module).float(), options=options)
    with _only_stock(cuequivariance=False) as kernels, full_products():
        with torch.autocast(device, enabled=False):
            return wide.run_stock(**kernels)


def _check(layer: Layer, call: Call, first: Tensor) -> _ledger.Check | None:
    if isinstance(layer.run(_copy(call)), Keep):  # also loads the kernels
        return None
    _copy(call).run_stock()  # checks the layers inside a block, which its replacement does not call
    reference = _reference(call, first.device.type)
    with _only_stock(triton=True) as kernels:
        stock_error = relative_error(_copy(call).run_stock(**kernels), reference)
        again = _copy(call)
        _, stock_seconds = timed(lambda: again.run_stock(**kernels), first.device)
    again = _copy(call)
    result, seconds = timed(lambda: layer.run(again), first.device)
    bound = _TIMES_STOCK * stock_error + _SLACK[call.precision]
    name = f"{layer.name} {list(first.shape)}"
    return _ledger.Check(name, relative_error(result, reference), bound, seconds, stock_seconds)


def check_once(layer: Layer, call: Call) -> None:
    """Checks a layer's first call of each width and dtype, and spares the job's random numbers."""
    tensors = _nested.find(Tensor, call.options)
    first = tensors[0]
    widths = tuple(parameter.shape for parameter in call.module.parameters())
    kind = layer.target, widths, first.dtype, torch.is_autocast_enabled(first.device.type)
    if kind in _seen or call.module.training:
        return
    _seen.add(kind)
    devices = [first.device] if first.is_cuda else []
    with _disable_current_modes(), torch.random.fork_rng(devices), torch.no_grad():
        if (check := _check(layer, call, first)) is not None:
            _ledger.checks.append(check)
