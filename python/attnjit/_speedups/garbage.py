"""Keeps the garbage collector from walking, again and again, what the imports create to stay."""

import gc

_RARELY = 1_000_000  # new objects between collections; Python's own choice is 700 to 2,000
_usual = gc.get_threshold()


def collect_rarely() -> None:
    global _usual
    _usual = gc.get_threshold()
    gc.set_threshold(_RARELY, *_usual[1:])


def freeze_and_collect_as_usual() -> None:
    """No later collection looks at what exists now, not even those at the interpreter's exit."""
    gc.freeze()
    if gc.get_threshold()[0] == _RARELY:
        gc.set_threshold(*_usual)
