"""What a patched model does about an error of attnjit's: it goes on, unless the GPU has failed."""

import functools
import signal
import traceback
from collections.abc import Callable
from typing import TypeVar

from attnjit import _ledger
from attnjit._library import Error

Result = TypeVar("Result")

# What a missing kernel, a lack of memory or a layer of an unforeseen form raises. Other classes
# pass, such as that by which activation checkpointing ends a recomputation.
FAILURES = RuntimeError, AttributeError, TypeError, ValueError, LookupError, AssertionError

_DEVICE_WORDS = "CUDA error", "HIP error", "CUDA driver error"

_reason: str | None = None  # why the operators have turned to PyTorch's, for good


def _is_device_error(error: Exception) -> bool:
    message = str(error).partition("\n")[0]
    if any(word in message.lower() for word in ("captur", "out of memory", "alloc_failed")):
        return False  # a refusal, which leaves the device as it was
    if isinstance(error, Error):
        return error.status == "device_error"
    return any(words in message for words in _DEVICE_WORDS)


def _code_of(handler: object) -> object:
    while isinstance(handler, functools.partial):
        handler = handler.func
    return getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)


def pass_on_interruption(error: Exception) -> None:
    """Raises again what a signal's handler has raised, which is the job's wherever it surfaces.

    That is how PyTorch tells of a data loader worker's death, and how many a time limit works.
    """
    handlers = {_code_of(signal.getsignal(number)) for number in signal.valid_signals()}
    if any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__)):
        raise error


def reason_for(error: Exception) -> str:
    """One line on why the model's own code takes over.

    An error of the device or of a signal's handler is raised again.
    """
    pass_on_interruption(error)
    if _is_device_error(error):
        raise error
    if isinstance(error, Error):
        return error.reason
    return f"{type(error).__name__}: " + str(error).strip().partition("\n")[0].partition(". ")[0]


def topic_of(error: Exception) -> str:
    """Errors of one topic get one warning between them."""
    return error.status if isinstance(error, Error) else type(error).__name__


def warn(topic: str, part: str, reason: str) -> None:
    _ledger.warn_once(topic, f"attnjit falls back to the model's own {part}: {reason}")


def run(part: str | None, kernels: Callable[[], Result], plain: Callable[[], Result]) -> Result:
    """Serves an operator whose call has outlived the patched method that could have fallen back.

    That is so in a backward pass and in a compiled graph. After one failure all such calls are
    plain, since the backward kernels cannot follow a plain forward pass. With no `part`, the call
    is a user's own, and errors are raised.
    """
    global _reason
    if part is None:
        return kernels()
    if _reason is None:
        try:
            return kernels()
        except Error as error:
            _reason = reason_for(error)
            warn(topic_of(error), part, _reason)
    _ledger.keep(part, _reason)
    return plain()
