"""What a patched method has to know of the patched methods that it runs inside."""

import contextlib
import enum
import threading
from collections.abc import Callable, Iterator
from typing import Any

Objection = Callable[[], Any]
"""Gives what stands against replacing a call, or None."""


class Kernels(enum.Enum):
    PLAIN = enum.auto()
    """PyTorch's alone."""
    OWN = enum.auto()
    """Those that the model asks for, such as Triton's."""


class _State(threading.local):
    only_stock: Kernels | None = None
    """While set, every patched method runs the model's own code on these kernels."""
    on_inner_call: Callable[[Any, Any, Objection], Any] | None = None
    """Beside `only_stock`, it is given each replacement and its call, and runs that code."""
    in_trial = False
    """Whether calls are made only to be timed or checked, and so are not counted."""
    applied: tuple[Any, ...] = ()
    """As in `Call`, while the model's own code finishes that block."""


state = _State()


@contextlib.contextmanager
def changed(**fields: Any) -> Iterator[None]:
    before = {name: getattr(state, name) for name in fields}
    vars(state).update(fields)
    try:
        yield
    finally:
        vars(state).update(before)
