"""Whether the functions that a method runs are still those that its package defines."""

import ast
import functools
import inspect
import re
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

import torch

_LIBRARIES = ("torch", "einops")  # whose modules the models are built from


def package_of(module_name: str) -> str:
    return module_name.partition(".")[0]


def _origin(value: Any) -> str | None:
    """The package whose code a function runs. `functools.wraps` does not disguise this."""
    if not isinstance(value, FunctionType):
        return None
    return package_of(value.__globals__.get("__name__", ""))


def unwrapped(value: Any) -> Any:
    """The function inside attnjit's wrappers and PyTorch's decorators."""
    while _origin(value) in ("attnjit", "torch") and hasattr(value, "__wrapped__"):
        value = value.__wrapped__
    return value


def undecorated(function: Any) -> Any:
    """The function inside the decorators of its own package, which need not use `wraps`."""
    inner: Any = vars(function).get("__wrapped__")
    if inner is None and "<locals>" in function.__qualname__:
        held = inspect.getclosurevars(function).nonlocals.values()
        functions = [value for value in held if _origin(value) and value is not function]
        inner = functions[0] if len(functions) == 1 else None
    return undecorated(inner) if _origin(inner) == _origin(function) else function


@functools.cache
def _source(module_name: str) -> str:
    try:
        return inspect.getsource(sys.modules[module_name])
    except (KeyError, OSError, TypeError):
        return ""


@functools.cache
def _top_level(module_name: str) -> list[ast.stmt]:
    return ast.parse(_source(module_name)).body


def _is_own_function(module_name: str, name: str) -> bool:
    """Whether the module's source binds the name to a plain function of the module's package."""
    imports = rf"from\s+{package_of(module_name)}\b\S*\s+import\s*(?:\([^)]*\)|(?:\\\n|.)*)"
    mentions = re.findall(rf"^(?:def\s+\w+|{imports})", _source(module_name), re.MULTILINE)
    if not any(name in mention for mention in mentions):  # which spares most files their parsing
        return False
    for statement in _top_level(module_name):
        if isinstance(statement, ast.FunctionDef) and statement.name == name:
            return all(ast.unparse(each).startswith("torch.") for each in statement.decorator_list)
        source = statement.module if isinstance(statement, ast.ImportFrom) else None
        if source and package_of(source) == package_of(module_name):
            assert isinstance(statement, ast.ImportFrom)
            for alias in statement.names:
                if (alias.asname or alias.name) == name:
                    return _is_own_function(source, alias.name)
    return False


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


class Reach:
    """The methods and functions that one method of a class may run, as they are now.

    `is_running` is the method's own function, if that is being called. Whatever has wrapped it
    on the way there does not matter.
    """

    def __init__(self, cls: type, entry: str, is_running: FunctionType | None) -> None:
        self._cls, self._package = cls, package_of(cls.__module__)
        self._entry = entry
        self._seen: set[FunctionType] = set()
        self.methods: dict[str, Any] = {}
        self.names: set[str] = set()
        """The attributes and globals that those methods mention."""
        self._functions: list[tuple[dict[str, Any], str, Any]] = []
        self.replaced: str | None = None
        """The first of them that something else has replaced."""
        if is_running is None:
            self._visit_method(entry)
        else:
            self._follow(is_running)

    def is_current(self) -> bool:
        """Asked for every part of every call, where a generator would cost more than the test."""
        for name, method in self.methods.items():
            if getattr(self._cls, name, None) is not method:
                return False
        for namespace, name, value in self._functions:
            if namespace.get(name) is not value:
                return False
        return True

    def _visit_method(self, name: str) -> None:
        owner = next((base for base in self._cls.__mro__ if name in vars(base)), None)
        if owner in (None, torch.nn.Module, object) or name in self.methods:
            return
        held = vars(owner)[name]
        if name != self._entry and (not callable(held) or isinstance(held, staticmethod | type)):
            return
        self.methods[name] = getattr(self._cls, name)
        function = unwrapped(held)
        if _origin(function) == package_of(owner.__module__) and is_method_of(function, self._cls):
            self.names.update(_names(function.__code__))
            self._follow(function)
        else:
            self.replaced = self.replaced or f"{self._cls.__name__}.{name}"

    def _follow(self, function: FunctionType) -> None:
        function = unwrapped(function)
        if function in self._seen or _origin(function) in _LIBRARIES:
            return
        self._seen.add(function)
        namespace = function.__globals__
        for name in dict.fromkeys(_names(function.__code__)):
            if name != self._entry and is_method_of(function, self._cls):
                self._visit_method(name)
            value = namespace.get(name)
            if not callable(value) or isinstance(value, type):
                continue
            self._functions.append((namespace, name, value))
            if _origin(unwrapped(value)) == self._package:
                self._follow(value)
            elif _is_own_function(namespace["__name__"], name):
                self.replaced = self.replaced or name


def is_method_of(function: FunctionType, cls: type) -> bool:
    """Whether the body of the class, or of one of its bases, defines the function."""
    owner = function.__globals__.get("__name__"), function.__qualname__.rpartition(".")[0]
    return any(owner == (base.__module__, base.__qualname__) for base in cls.__mro__)


_reaches: dict[tuple[type, str, Any], Reach] = {}


def reach(cls: type, entry: str = "forward", is_running: Any = None) -> Reach:
    key = cls, entry, is_running
    found = _reaches.get(key)
    if found is None or not found.is_current():
        found = _reaches[key] = Reach(cls, entry, is_running)
    return found


@functools.cache
def is_library_class(cls: type, package: str) -> bool:
    """Whether a module of the package, of PyTorch or of einops defines the class."""
    home = sys.modules.get(cls.__module__)
    known = package_of(cls.__module__) in (package, *_LIBRARIES)
    return known and getattr(home, cls.__name__, None) is cls
