"""The precision that a model asks of its matrix products at the moment.

That is what attnjit gives, on any GPU. PyTorch's own products may be more exact than was asked: on
ROCm it has TF32 only for some GPUs, and only through hipBLASLt.
"""

import contextlib
import os
import threading
from collections.abc import Iterator

import torch
from torch import Tensor

from attnjit._library import Precision
from attnjit.torch import _launch


class _Request(threading.local):
    dropped_tf32 = False


_request = _Request()


def _asks_for_tf32() -> bool:
    if _request.dropped_tf32:
        return True
    # The older getter raises once a program has used the setters that came with PyTorch 2.9.
    setting = getattr(torch.backends.cuda.matmul, "fp32_precision", None)
    if setting is None:
        return torch.get_float32_matmul_precision() != "highest"
    return setting == "tf32"


# torch.compile cannot trace the getter, but does compile again when the setting changes. This is
# torch.compiler.assume_constant_result, which would import all of Dynamo.
vars(_asks_for_tf32)["_dynamo_marked_constant"] = True


def float32_precision() -> Precision:
    return "tf32" if _asks_for_tf32() else "full"


def matmul_precision(operand: Tensor) -> Precision:
    return float32_precision() if operand.dtype == torch.float32 else "full"


def asked_dtype(x: Tensor) -> torch.dtype:
    """That of a linear layer's operands. Autocast may ask for float32 too, as OpenFold3's does."""
    if _launch.may_autocast() and x.dtype != torch.float64:
        device = "cuda" if x.is_cuda else x.device.type  # which makes two objects
        if torch.is_autocast_enabled(device):
            return torch.get_autocast_dtype(device)
    return x.dtype


def _drops_allow_tf32() -> bool:
    """Whether this PyTorch ignores a program that sets `allow_tf32`."""
    on_rocm = torch.version.hip and os.environ.get("HIPBLASLT_ALLOW_TF32") != "1"
    return bool(on_rocm) and torch.__version__.startswith(("2.7.", "2.8.", "2.9."))


@contextlib.contextmanager
def _dropped_tf32(value: bool) -> Iterator[None]:
    before, _request.dropped_tf32 = _request.dropped_tf32, value
    try:
        yield
    finally:
        _request.dropped_tf32 = before


def having_set_allow_tf32(allowed: bool) -> contextlib.AbstractContextManager[None]:
    """Remembers for a while what a model has set `allow_tf32` to, where PyTorch does not."""
    return _dropped_tf32(allowed and _drops_allow_tf32())


@contextlib.contextmanager
def full_products() -> Iterator[None]:
    """Turns TF32 off for a while, through the setting that `_asks_for_tf32` reads."""
    matmul = torch.backends.cuda.matmul
    with contextlib.ExitStack() as restore:
        if hasattr(matmul, "fp32_precision"):
            restore.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
            matmul.fp32_precision = "ieee"
        else:
            restore.callback(
                torch.set_float32_matmul_precision, torch.get_float32_matmul_precision()
            )
            torch.set_float32_matmul_precision("highest")
        yield
