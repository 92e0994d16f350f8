"""Puts a model's replacements and overrides in place."""

import contextlib
import functools
import importlib
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import haiku as hk
import jax

from attnjit import _ledger
from attnjit.jax._patching.replacement import Call, Override, Replacement
from attnjit.jax._patching.serve import Settings, serve

__all__ = ["Settings", "install"]


def _replaced(
    replacement: Replacement,
    settings: Settings,
    is_method: bool,
    stock: Callable[..., Any],
    /,
    *positional: Any,
    **named: Any,
) -> Any:
    try:
        bound = inspect.signature(stock).bind(*positional, **named)
        scope = positional[0].module_name if is_method else hk.current_name()
    except (TypeError, ValueError):  # wrong arguments, or no transform: the model says which
        return stock(*positional, **named)
    bound.apply_defaults()
    options = dict(bound.arguments)
    module = options.pop(next(iter(options))) if is_method else None
    return serve(replacement, Call(stock, module, options, scope), settings)


def _wrap(owner: Any, name: str, run: Callable[..., Any], undo: contextlib.ExitStack) -> None:
    stock, in_force = getattr(owner, name), [True]

    @functools.wraps(stock)
    def wrapper(*positional: Any, **named: Any) -> Any:
        return run(stock, *positional, **named) if in_force else stock(*positional, **named)

    def remove() -> None:
        in_force.clear()  # a later patch, or an import by name, may still hold the wrapper
        if getattr(owner, name) is wrapper:
            setattr(owner, name, stock)

    setattr(owner, name, wrapper)
    undo.callback(remove)


def install(
    entries: Iterable[Replacement | Override], settings: Settings, undo: contextlib.ExitStack
) -> tuple[list[str], dict[str, str]]:
    """Gives the methods that are replaced, and the parts that cannot be, with the reasons."""
    replaced: list[str] = []
    kept: dict[str, str] = {}
    _ledger.entries.versions["jax"] = jax.__version__
    # JAX remembers what it has traced, and would not see the change.
    jax.clear_caches()
    undo.callback(jax.clear_caches)
    for entry in entries:
        module, _, path = entry.target.partition(":")
        *classes, name = path.split(".")
        try:
            owner = functools.reduce(getattr, classes, importlib.import_module(module))
            getattr(owner, name)
        except (ImportError, AttributeError):
            if entry.part is None and isinstance(entry, Override) and not entry.optional:
                raise
            if entry.part and not (isinstance(entry, Override) and entry.optional):
                reason = _ledger.ASKED if entry.part in settings.keep else f"it has no {path}"
                _ledger.keep(entry.part, reason, calls=0)
                kept |= {} if reason == _ledger.ASKED else {entry.part: reason}
            continue
        if isinstance(entry, Replacement):
            _wrap(owner, name, functools.partial(_replaced, entry, settings, bool(classes)), undo)
            if entry.part not in settings.keep:
                replaced.append(f"{module}.{path}")
        elif entry.part not in settings.keep:
            _wrap(owner, name, entry.run, undo)
    return replaced, kept
