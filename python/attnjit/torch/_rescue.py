"""What a patched model does about an error of attnjit's: it goes on, unless the GPU has failed."""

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


def reason_for(error: Exception) -> str:
    """One line on why the model's own code takes over. An error of the device is raised again."""
    if _is_device_error(error):
        raise error
    message = str(error).strip()
    if not isinstance(error, Error):
        return f"{type(error).__name__}: " + message.partition("\n")[0].partition(". ")[0]
    # A missing kernel's message ends in the command that makes it, and a compiler's in its log.
    return " ".join((message if error.status == "not_cached" else message.split("\n")[0]).split())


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
