"""What a patched method has to know of the patched methods that it runs inside."""

import contextlib
import enum
import threading
from collections.abc import Iterator
from typing import Any


class Kernels(enum.Enum):
    PLAIN = enum.auto()
    """PyTorch's alone."""
    OWN = enum.auto()
    """Those that the model asks for, such as Triton's."""


class _State(threading.local):
    only_stock: Kernels | None = None
    """While set, every patched method runs the model's own code on these kernels."""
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
