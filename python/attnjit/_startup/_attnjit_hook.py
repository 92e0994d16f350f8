"""The import hook of ATTNJIT_PATCH=1, which patches a model once the program has imported it.

Every Python process loads this at its start, so it stands outside the package and leaves attnjit's
library alone until a model is imported. The wheel has a copy beside attnjit.pth.
"""

import importlib
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

_HERE = os.path.dirname(__file__)
_IS_LENT = os.path.basename(_HERE) == "_startup"  # by `attnjit run`, from inside its package
_PACKAGE = os.path.dirname(_HERE) if _IS_LENT else os.path.join(_HERE, "attnjit")


def _start_up_modules(model: str) -> list[str]:
    """Those after whose import attnjit._speedups has work. A model need have none."""
    try:
        with open(os.path.join(_PACKAGE, "_models", model, "start_up.txt"), "rb") as file:
            return file.read().decode().split()
    except FileNotFoundError:
        return []


PACKAGES = [name for name in os.listdir(os.path.join(_PACKAGE, "_models")) if name[0] not in "_."]
SPED_UP = {module: model for model in PACKAGES for module in _start_up_modules(model)}

CUEQUIVARIANCE = [
    f"cuequivariance_torch{end}" for end in ("", ".primitives", ".primitives.triangle")
]


class _Loader:
    """Stands in for a module's loader, to have `load` called around the module's execution."""

    def __init__(self, spec: ModuleSpec, load: Callable[[str, Callable[[], None]], None]) -> None:
        self._spec, self._loader, self._load = spec, spec.loader, load

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        loader = module.__loader__ = self._spec.loader = self._loader
        assert loader is not None
        self._load(self._spec.name, lambda: loader.exec_module(module))


class _Finder:
    def __init__(self) -> None:
        self._unseen = set(PACKAGES)
        self._prepared: set[str] = set()
        self._triggers: dict[str, str] = {}  # each with its model, until that is patched
        self._loading: list[str] = []  # the models of the triggers being executed
        self._searching: set[str] = set()

    def find_spec(
        self, name: str, path: list[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in CUEQUIVARIANCE and name not in self._searching:
            return _cuequivariance(name, self._ask_others(name, path, target))
        wrapped = name == "attnjit" or name in self._triggers or name in SPED_UP
        if not (wrapped or name in self._unseen) or name in self._searching:
            return None
        spec = _own_package() if name == "attnjit" else None
        spec = spec or self._ask_others(name, path, target)
        if spec and name in self._unseen:
            self._unseen.remove(name)
            if _try(name, lambda: self._prepare(name)):
                self._prepared.add(name)
                site = os.path.dirname(os.path.dirname(spec.origin or ""))
                if name in SPED_UP.values():
                    _try(f"{name}'s start-up", lambda: _speedups().before_import(name, site))
        if spec and hasattr(spec.loader, "exec_module") and wrapped:
            spec.loader = _Loader(spec, self._load)  # type: ignore[assignment]
        return spec

    def _ask_others(
        self, name: str, path: list[str] | None, target: ModuleType | None
    ) -> ModuleSpec | None:
        self._searching.add(name)  # another hook may ask the finders in turn, as this one does
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            return next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self._searching.discard(name)

    def _prepare(self, name: str) -> None:
        model = importlib.import_module("attnjit._models").model(name)
        for variable, value in model.environment.items():
            os.environ.setdefault(variable, value)
        self._triggers |= dict.fromkeys(model.triggers, name)

    def _load(self, name: str, execute: Callable[[], None]) -> None:
        if name == "attnjit":
            execute()
            importlib.import_module("attnjit._report").begin()
            return
        model = self._triggers.get(name, "")
        self._loading.append(model)
        try:
            execute()
        finally:
            self._loading.remove(model)
        # Where one trigger imports another, the model is whole only after the outer one.
        if model and model not in self._loading:
            self._triggers = {key: own for key, own in self._triggers.items() if own != model}
            _try(model, lambda: _patch(model))
        # A module named `runner` may be anyone's, so its model must have been imported too.
        if (owner := SPED_UP.get(name)) in self._prepared:
            _try(f"{owner}'s start-up", lambda: _speedups().after_import(owner, name))


def _own_package() -> ModuleSpec | None:
    """Under `attnjit run`, the command's package serves the job, whatever that has installed."""
    return PathFinder.find_spec("attnjit", [os.path.dirname(_PACKAGE)]) if _IS_LENT else None


def _cuequivariance(name: str, installed: ModuleSpec | None) -> ModuleSpec | None:
    specs, module = [installed], "attnjit.torch._patching.cuequivariance_import"
    _try(name, lambda: specs.append(importlib.import_module(module).answer(name, installed)))
    return specs[-1]


def _speedups() -> ModuleType:
    return importlib.import_module("attnjit._speedups")


def _patch(model: str) -> None:
    importlib.import_module("attnjit._report").announce(model)
    importlib.import_module("attnjit._patch").patch_model(
        model,
        precision=os.environ.get("ATTNJIT_PRECISION") or None,
        verify=os.environ.get("ATTNJIT_VERIFY", "") not in ("", "0"),
    )


def _try(what: str, action: Callable[[], None]) -> bool:
    """Lets SystemExit through, by which `--strict` ends the job."""
    try:
        action()
    except Exception as error:
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        if sys.stderr:
            print(f"warning: attnjit left {what} as it is: {reason}", file=sys.stderr)
        return False
    return True


sys.meta_path.insert(0, _Finder())  # type: ignore[arg-type]
