"""Arguments and results that nest lists, tuples and dicts."""

from collections.abc import Callable
from typing import Any, TypeVar

Leaf = TypeVar("Leaf")


def replace(kind: type[Leaf], function: Callable[[Leaf], Any], value: Any) -> Any:
    """A copy of the nest, with `function` applied to each `kind` in it."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, list):
        return [replace(kind, function, item) for item in value]
    if isinstance(value, tuple):
        return tuple([replace(kind, function, item) for item in value])
    if isinstance(value, dict):
        return {name: replace(kind, function, item) for name, item in value.items()}
    return value


def leaves(value: Any) -> list[Any]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]


def find(kind: type[Leaf], value: Any) -> list[Leaf]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, kind)]
