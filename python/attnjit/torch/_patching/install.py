"""Puts replacements in place of the models' methods, and takes them out again."""

import contextlib
import dataclasses
import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterable
from typing import Any

from attnjit import _ledger, _models
from attnjit.torch._patching import origins
from attnjit.torch._patching.replacement import Call, Keep, Replacement, Role, Settings
from attnjit.torch._patching.serve import serve

Method = Callable[..., Any]


class _Slot:
    """One method of one class, which any number of patches share, and may leave in any order."""

    def __init__(
        self, replacement: Replacement, cls: type, stock: Method, refusal: Keep | None
    ) -> None:
        self._cls, self._name, self._stock = cls, replacement.method, stock
        self._is_inherited = replacement.method not in vars(cls)
        self._patches: list[Settings] = []  # the last one counts
        patches = self._patches
        names = list(inspect.signature(origins.undecorated(stock)).parameters)[1:]

        @functools.wraps(stock)
        def method(self: Any, *positional: Any, **named: Any) -> Any:
            if not patches:  # someone has held on to this function
                return stock(self, *positional, **named)
            options = dict(zip(names[: len(positional)], positional, strict=True), **named)
            return serve(replacement, Call(self, options, stock, patches[-1]), refusal)

        self.method = method

    def enter(self, settings: Settings) -> Callable[[], None]:
        if not self._patches:
            setattr(self._cls, self._name, self.method)
        # A script's own patch() must not end the checks of `attnjit run --verify`.
        verify = settings.verify or any(patch.verify for patch in self._patches)
        own = dataclasses.replace(settings, verify=verify)
        self._patches.append(own)
        return functools.partial(self._leave, own)

    def _leave(self, own: Settings) -> None:
        self._patches[:] = [patch for patch in self._patches if patch is not own]
        if self._patches or vars(self._cls).get(self._name) is not self.method:
            return  # another patch, or something else, now holds the place
        if self._is_inherited:
            delattr(self._cls, self._name)
        else:
            setattr(self._cls, self._name, self._stock)


_slots: dict[Method, _Slot] = {}  # by their methods


def _takes_names(function: Method) -> bool:
    kinds = {parameter.kind for parameter in inspect.signature(function).parameters.values()}
    return kinds.isdisjoint((inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.VAR_POSITIONAL))


def _slot(replacement: Replacement, refusal: Keep | None) -> _Slot | None:
    """None if the model has no such method, or something else has replaced it.

    A layer that must be kept gets a slot too, which counts its calls, and spares it the kernels
    that cannot run here.
    """
    module_name, class_name, name = replacement.target.rsplit(".", 2)
    try:
        cls = replacement.owner or getattr(importlib.import_module(module_name), class_name)
        present = getattr(cls, name)
    except (ImportError, AttributeError):
        if refusal is None and replacement.role is not Role.NETWORK:
            raise
        return None
    if not inspect.isfunction(present):
        return None
    if present in _slots:
        return _slots[present]
    # Only unknown source can have a decorator, and its check runs that too.
    bare = present if refusal is None else origins.undecorated(present)
    if not origins.is_method_of(bare, cls) or not _takes_names(bare):
        return None
    slot = _Slot(replacement, cls, present, refusal)
    _slots[slot.method] = slot
    return slot


def _exists(replacement: Replacement) -> bool:
    module_name, class_name, _ = replacement.target.rsplit(".", 2)
    return bool(replacement.owner) or hasattr(sys.modules.get(module_name), class_name)


def _source_objection(replacement: Replacement) -> str | None:
    if replacement.owner is not None:
        return "attnjit does not know its source"
    home = replacement.target.rsplit(".", 2)[0]
    helpers = _models.model(origins.package_of(home)).helpers
    return _models.source_objection(home, *replacement.reads, *helpers)


def install(
    replacements: Iterable[Replacement], settings: Settings, undo: contextlib.ExitStack
) -> tuple[list[str], dict[str, str]]:
    """Returns the methods that it replaced, and why it has to keep each other part."""
    replaced, kept = [], {}
    for replacement in replacements:
        if replacement.role is Role.NETWORK:
            if slot := _slot(replacement, None):
                undo.callback(slot.enter(settings))
            continue
        _, class_name, name = replacement.target.rsplit(".", 2)
        reason = _source_objection(replacement)
        slot = _slot(replacement, None if reason is None else Keep(reason))
        if slot is not None:
            undo.callback(slot.enter(settings))
            if replacement.can_be_checked:
                reason = None  # its calls will tell
        elif _exists(replacement):
            reason = f"something else has replaced {class_name}.{name}"
        elif not _models.model(origins.package_of(replacement.target)).digests:
            continue  # no release says that it should have this class
        if replacement.part in settings.keep:
            continue
        if reason is None:
            replaced.append(replacement.target)
        else:
            kept[replacement.part] = reason
    for part, reason in kept.items():
        _ledger.keep(part, reason, calls=0)
    return replaced, kept
