"""Arguments and results that nest lists, tuples and dicts.

Each step of diffusion walks its features, so a leaf costs no call of its own.
"""

from collections.abc import Callable
from typing import Any, TypeVar

Leaf = TypeVar("Leaf")

_NESTS = list, tuple, dict


def replace(kind: type[Leaf], function: Callable[[Leaf], Any], value: Any) -> Any:
    """A copy of the nest, with `function` applied to each `kind` in it."""
    if isinstance(value, kind):
        return function(value)
    if not isinstance(value, _NESTS):
        return value
    items = list(value.values() if isinstance(value, dict) else value)
    for index, item in enumerate(items):
        if isinstance(item, _NESTS):
            items[index] = replace(kind, function, item)
        elif isinstance(item, kind):
            items[index] = function(item)
    if isinstance(value, dict):
        return dict(zip(value, items, strict=True))
    return items if isinstance(value, list) else tuple(items)


def leaves(value: Any) -> list[Any]:
    if not isinstance(value, _NESTS):
        return [value]
    found = []
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, _NESTS):
            found += leaves(item)
        else:
            found.append(item)
    return found


def find(kind: type[Leaf], value: Any) -> list[Leaf]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, kind)]
