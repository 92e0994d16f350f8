"""The Python code that a layer may run, and the variables outside the layer that it may read."""

import contextvars
import dis
import enum
import functools
import hashlib
import importlib.util
import inspect
import itertools
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch

from attnjit.torch import _rescue
from attnjit.torch._patching import origins

_SCALARS = type(None), bool, int, float, str, bytes, slice, enum.Enum, torch.dtype, torch.device
CONTAINERS = dict, list, set
_ABSENT = object()

# Their code is taken on trust. A probe never runs the packages of kernels.
_LIBRARIES = sys.stdlib_module_names - {"__main__"} | {
    *("attnjit", "einops", "fairscale", "numpy", "scipy", "torch"),
    *("cuequivariance_ops_torch", "cuequivariance_torch", "deepspeed", "flash_attn", "triton"),
}
# Its objects remember the chunk size that has fitted each shape, which is no part of a result.
_MEMO = "ChunkSizeTuner"


def _is_library(module_name: str | None) -> bool:
    name = module_name or "builtins"
    return origins.package_of(name) in _LIBRARIES and not name.startswith("attnjit._models.")


def frozen(value: Any) -> Any:
    """Equals the value until that changes. Only containers are copied."""
    if isinstance(value, dict):
        return {key: frozen(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(frozen, value))
    return set(value) if isinstance(value, set) else value


def are_equal(now: Any, before: Any) -> bool:
    try:
        return bool(now == before)
    except (RuntimeError, ValueError) as error:  # one tensor or array is in another's place
        _rescue.pass_on_interruption(error)
        return False


def refill(container: Any, before: Any) -> None:
    """Gives a container the content that `frozen` has copied. Anything else is left alone."""
    if isinstance(container, CONTAINERS) and not are_equal(container, before):
        container.clear()
        (container.extend if isinstance(container, list) else container.update)(frozen(before))


def text_of(value: Any, found: list[Any]) -> str:
    """The same in every process. What it can only name, and is no library's, goes into `found`."""
    if isinstance(value, _SCALARS):
        return repr(value)
    if isinstance(value, dict):
        return text_of(list(value.items()), found)
    if isinstance(value, list | tuple):
        return f"[{','.join([text_of(item, found) for item in value])}]"
    if isinstance(value, set | frozenset):
        return f"{{{','.join(sorted(text_of(item, found) for item in value))}}}"
    if isinstance(value, functools.partial | functools.partialmethod):
        return text_of((value.func, value.args, value.keywords), found)
    if isinstance(value, MethodType | staticmethod | classmethod):
        return text_of(value.__func__, found)
    if isinstance(value, property | functools.cached_property):
        return text_of(value.fget if isinstance(value, property) else value.func, found)
    if isinstance(value, CodeType):
        return text_of((value.co_code, value.co_consts, value.co_names, value.co_varnames), found)
    if isinstance(value, FunctionType):
        module, name = value.__globals__.get("__name__", "?"), value.__code__.co_name
    elif isinstance(value, ModuleType):
        module, name = value.__name__, ""
    else:
        named = value if isinstance(value, type) or inspect.isbuiltin(value) else type(value)
        module, name = named.__module__, named.__qualname__
    if not _is_library(module) or isinstance(value, contextvars.ContextVar):
        found.append(value)
    elif callable(value) and callable(inner := getattr(value, "__dict__", {}).get("__wrapped__")):
        return text_of(inner, found)
    return f"{module}.{name}"


class _Globals:
    """Shows a function's globals as attributes."""

    def __init__(self, function: FunctionType) -> None:
        self.__dict__ = function.__globals__


class _Context:
    """Shows a context variable as an attribute, while it holds a number or the like."""

    def __init__(self, variable: contextvars.ContextVar[Any]) -> None:
        self._variable = variable

    @property
    def value(self) -> Any:
        value = self._variable.get(None)
        return value if isinstance(value, _SCALARS) else None


def _nested_code(code: CodeType) -> Iterable[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_code(constant)


def _imported_files(code: CodeType, package: str | None) -> Iterable[Path]:
    """Those that a function imports from its own package as it runs. None is imported here."""
    if not package or dis.opmap["IMPORT_NAME"] not in code.co_code[::2]:
        return
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname != "IMPORT_NAME":
            continue
        top, *path = importlib.util.resolve_name("." * level.argval + step.argval, package).split(
            "."
        )
        if top == origins.package_of(package) and top in sys.modules:
            place = Path(next(iter(sys.modules[top].__path__)), *path)
            stems = place, place / "__init__", *(place / name for name in names.argval or ())
            yield from filter(Path.is_file, (stem.with_suffix(".py") for stem in stems))


class Code:
    """Follows every name that the code mentions, whether or not a given call gets there."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._texts: list[str] = []
        self._names = {"forward", "__call__"}
        self._holders: list[tuple[Any, set[str]]] = []  # with the names that were looked up
        self._owners: list[Any] = []
        self._attributes: list[str] = []
        self._values: list[Any] = []
        self._found: list[Any] = []
        self._texts.append(text_of(list(roots), self._found))
        seen: dict[int, Any] = {}
        while self._found:
            while self._found:
                if id(value := self._found.pop()) not in seen:
                    seen[id(value)] = value
                    self._visit(value)
            for holder, done in self._holders:
                self._look_up(holder, self._names - done)
                done |= self._names
        self._frozen = frozen(self._values)
        self.digest = hashlib.sha256("\n".join(self._texts).encode()).hexdigest()

    def _note(self, owner: Any, name: str) -> None:
        self._owners.append(owner)
        self._attributes.append(name)
        self._values.append(getattr(owner, name))
        self._texts.append(f"{name}={text_of(self._values[-1], self._found)}")

    def _look_up(self, holder: Any, names: set[str]) -> None:
        is_class = isinstance(holder, type)
        for base in holder.__mro__ if is_class else [holder]:
            if is_class and _is_library(base.__module__):
                continue
            for name in sorted(names.intersection(getattr(base, "__dict__", ()))):
                if not name.startswith("__") or name == "__call__":
                    self._note(base, name)
                    if base is not holder:  # which may come to override it
                        self._note(holder, name)

    def _visit(self, value: Any) -> None:
        if isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, contextvars.ContextVar):
            self._note(_Context(value), "value")
        else:
            if type(value).__name__ != _MEMO:
                self._holders.append((value, set()))
            if not isinstance(value, type | ModuleType):
                self._found.append(type(value))

    def _visit_function(self, function: FunctionType) -> None:
        for name in "__code__", "__defaults__", "__kwdefaults__":
            self._note(function, name)
        for cell in function.__closure__ or ():
            if cell != type(cell)():  # else it is empty
                self._note(cell, "cell_contents")
        for code in _nested_code(function.__code__):
            strings = [constant for constant in code.co_consts if isinstance(constant, str)]
            self._names.update(code.co_names, strings)  # getattr takes a string
            self._texts += (os.environ.get(text, "") for text in strings if text.isidentifier())
            self._look_up(_Globals(function), set(code.co_names))
            for file in _imported_files(code, function.__globals__.get("__package__")):
                self._texts.append(hashlib.sha256(file.read_bytes()).hexdigest())
        self._holders.append((function, set()))

    def is_current(self) -> bool:
        now = map(getattr, self._owners, self._attributes, itertools.repeat(_ABSENT))
        return are_equal(list(now), self._frozen)

    def restore(self) -> None:
        """Undoes what a trial run has written to the variables."""
        places = zip(self._owners, self._attributes, self._values, self._frozen, strict=True)
        for owner, name, value, before in places:
            refill(value, before)
            if not isinstance(owner, _Context) and not are_equal(getattr(owner, name, None), value):
                setattr(owner, name, value)
