"""The precision that PyTorch's own matrix products have at the moment."""

import contextlib
import functools
from collections.abc import Iterator

import torch
from torch import Tensor

from attnjit._library import Precision


@functools.cache
def _gpu_has_tf32() -> bool:
    """Every NVIDIA GPU that attnjit runs on has it, but of AMD's only MI300 and later."""
    if not torch.version.hip:
        return True
    can_ask = torch.cuda.is_available() and hasattr(torch.cuda, "is_tf32_supported")
    return can_ask and torch.cuda.is_tf32_supported()


def _products_use_tf32() -> bool:
    # The older getters raise once a program has used the setters that came with PyTorch 2.9.
    matmul = torch.backends.cuda.matmul
    setting = getattr(matmul, "fp32_precision", None)
    return (matmul.allow_tf32 if setting is None else setting == "tf32") and _gpu_has_tf32()


# torch.compile cannot trace the getter, but does compile again when the setting changes. This is
# torch.compiler.assume_constant_result, which would import all of Dynamo.
vars(_products_use_tf32)["_dynamo_marked_constant"] = True


def matmul_precision(operand: Tensor) -> Precision:
    return "tf32" if operand.dtype == torch.float32 and _products_use_tf32() else "full"


@contextlib.contextmanager
def full_products() -> Iterator[None]:
    """Turns TF32 off for a while, through the setting that `_products_use_tf32` reads."""
    matmul = torch.backends.cuda.matmul
    name, off = (
        ("fp32_precision", "ieee") if hasattr(matmul, "fp32_precision") else ("allow_tf32", False)
    )
    before = getattr(matmul, name)
    setattr(matmul, name, off)
    try:
        yield
    finally:
        setattr(matmul, name, before)
