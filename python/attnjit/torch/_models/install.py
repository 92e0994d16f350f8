"""Puts replacements in place of the methods that they were written for, and of no others."""

import contextlib
import functools
import importlib
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import torch

from attnjit import _ledger
from attnjit._library import Precision
from attnjit.torch._models import known, verify
from attnjit.torch._models.layer import Call, Keep, Layer

Method = Callable[..., Any]


def _replacement(
    layer: Layer, stock: Method, precision: Precision | None, verifying: bool
) -> Method:
    names = list(inspect.signature(stock).parameters)[1:]
    package = layer.target.partition(".")[0] + "."

    @functools.wraps(stock)
    def method(self: Any, *positional: Any, **named: Any) -> Any:
        options = dict(zip(names, positional, strict=False), **named)
        call = Call(self, options, stock, precision, verifying)
        eager = not torch.compiler.is_compiling()
        if eager and verifying:
            if verify.state.only_stock is not None:
                return call.run_stock(**verify.state.only_stock)
            if layer.checked:
                verify.check_once(layer, call)
        if type(self).__module__.startswith(package):
            result = layer.run(call)
        else:
            result = Keep(f"{type(self).__name__} is a subclass from elsewhere")
        if isinstance(result, Keep):
            if eager and result.reason is not None:
                _ledger.kept.setdefault(layer.name, result.reason)
            return call.run_stock()
        if eager and layer.checked:
            _ledger.replaced[layer.name] = None
        return result

    vars(method).update(attnjit_stock=stock, attnjit_verifies=verifying)
    return method


def install(
    layers: Iterable[Layer],
    precision: Precision | None,
    verifying: bool,
    undo: contextlib.ExitStack,
) -> tuple[list[str], dict[str, str]]:
    """Returns the methods that it replaced, and why it kept each other layer."""
    replaced, kept = [], {}
    for layer in layers:
        module_name, class_name, name = layer.target.rsplit(".", 2)
        reason = known.objection(module_name, *layer.reads)
        if reason is None:
            module = importlib.import_module(module_name)
            cls = getattr(module, class_name)
            previous = getattr(cls, name)
            stock = getattr(previous, "attnjit_stock", previous)
            if getattr(stock, "__globals__", None) is not vars(module):
                reason = f"something else has replaced {class_name}.{name}"
        if reason is not None:
            kept[layer.name] = reason
            continue
        if name in vars(cls):
            undo.callback(setattr, cls, name, previous)
        else:
            undo.callback(delattr, cls, name)
        inherited = getattr(previous, "attnjit_verifies", False)
        setattr(cls, name, _replacement(layer, stock, precision, verifying or inherited))
        replaced.append(layer.target)
    _ledger.kept.update(kept)
    return replaced, kept
