"""Answers a job's import of cuEquivariance with the drop-ins, where cuEquivariance cannot run."""

import functools
import importlib.abc
import importlib.util
import inspect
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import torch

from attnjit import _ledger, _models, _parts
from attnjit._library import Error
from attnjit.torch import _plain, _rescue, cuequivariance

_PACKAGE = "cuequivariance_torch"
_TRIANGLE = f"{_PACKAGE}.primitives.triangle"
_PARTS = {
    "triangle_attention": "attention",
    "attention_pair_bias": "attention",
    "triangle_multiplicative_update": "trimul",
}


def _is_wanted() -> bool:
    if not _parts.kept_by_variable().isdisjoint(("attention", "triangle attention", "trimul")):
        return False
    if torch.version.hip:
        return True
    return bool(torch.version.cuda) and not importlib.util.find_spec("cuequivariance_ops_torch")


def _is_import_by_unknown_model() -> bool:
    """A known model has its layers replaced instead.

    A program that only asks whether the package is installed gets the truth, since it may go on to
    import parts of cuEquivariance that have no drop-in.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        module = frame.f_globals.get("__name__", "")
        package = module.partition(".")[0]
        if module == "importlib.util" or package in _models.PACKAGES:
            return False
        if not package.startswith((_PACKAGE, "importlib", "_frozen", "attnjit", "_attnjit")):
            break
    return True


def _with_fallback(function: Callable[..., Any], part: str) -> Callable[..., Any]:
    """The job has not asked for attnjit's function, so a kernel that cannot be had is no error."""
    reasons: list[str] = []

    @functools.wraps(function)
    def serve(*positional: Any, **named: Any) -> Any:
        if not reasons:
            try:
                result = function(*positional, **named)
            except Error as error:
                reasons.append(_rescue.reason_for(error))
                message = f"attnjit falls back to plain PyTorch for {part}: {reasons[0]}"
                _ledger.warn_once(_rescue.topic_of(error), message)
            else:
                _ledger.entries.replaced[part] += 1
                return result
        _ledger.keep(part, reasons[0])
        with _plain.forced():
            return function(*positional, **named)

    return torch.compiler.disable(serve)


class _Loader(importlib.abc.Loader):
    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == _TRIANGLE:
            for name in cuequivariance.__all__:
                own = getattr(cuequivariance, name)
                setattr(module, name, _with_fallback(own, _PARTS[name]) if name in _PARTS else own)
        elif module.__name__ == _PACKAGE:
            triangle = importlib.import_module(_TRIANGLE)
            vars(module).update({name: getattr(triangle, name) for name in cuequivariance.__all__})


def answer(name: str, installed: ModuleSpec | None) -> ModuleSpec | None:
    """For the package, its `primitives` or their `triangle`. An installed one keeps all else."""
    if (installed and name != _TRIANGLE) or not (_is_import_by_unknown_model() and _is_wanted()):
        return installed
    return ModuleSpec(name, _Loader(), is_package=name != _TRIANGLE)
