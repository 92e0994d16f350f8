"""Edits a model's source in this process, as if a fork had been installed."""

import contextlib
import dataclasses
import importlib
import inspect
from types import CodeType, FunctionType
from unittest import mock

from attnjit import _models
from attnjit.torch._patching import origins, structure


def _functions(module):
    classes = [value for value in vars(module).values() if isinstance(value, type)]
    values = (value for holder in (module, *classes) for value in vars(holder).values())
    functions = (inspect.unwrap(value) for value in values if isinstance(value, FunctionType))
    return [
        function for function in functions if getattr(function, "__globals__", 0) is vars(module)
    ]


def _by_name(code):
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return {code.co_qualname: code} | {n: c for each in inner for n, c in _by_name(each).items()}


def _forget():
    for memory in structure._layers, structure._trees, origins._reaches:
        memory.clear()
    structure._is_known.cache_clear()
    _models.is_fork.cache_clear()


@contextlib.contextmanager
def unknown(is_edited):
    """The files of the modules for which this holds are in no release."""
    knows = _models.Model.knows
    _forget()
    with mock.patch.object(_models.Model, "knows", lambda *a: knows(*a) and not is_edited(a[1])):
        yield
    _forget()


@dataclasses.dataclass
class Edit:
    """Replaces each `old` in a module's functions by `new`, whose further lines it indents."""

    name: str
    module: str
    old: str
    new: str

    def __str__(self):
        return f"{self.package}: {self.name}"

    @property
    def package(self):
        return origins.package_of(self.module)

    def _edited(self, line):
        indent = line[: len(line) - len(line.lstrip())]
        return line.replace(self.old, self.new.replace("\n", f"\n{indent}"))

    @contextlib.contextmanager
    def applied(self):
        module = importlib.import_module(self.module)
        source = inspect.getsource(module)
        assert self.old in source
        edited = "\n".join(map(self._edited, source.splitlines()))
        codes = _by_name(compile(edited, module.__file__, "exec", dont_inherit=True))
        with contextlib.ExitStack() as undo:
            undo.enter_context(unknown(lambda name: name == self.module))
            undo.enter_context(mock.patch.dict(vars(module), calls=[0]))  # for an edit to count in
            for function in _functions(module):
                undo.callback(setattr, function, "__code__", function.__code__)
                function.__code__ = codes.get(function.__code__.co_qualname, function.__code__)
            yield
