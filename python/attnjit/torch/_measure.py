"""The error and the time of one call, for the checks that run inside a job."""

import math
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from attnjit.torch import _nested


def relative_error(found: Any, expected: Any) -> float:
    """The largest over the tensors of two like results. Anything not finite gives infinity."""
    errors = []
    for one, other in zip(_nested.find(Tensor, found), _nested.find(Tensor, expected), strict=True):
        distance = float(torch.dist(one.float(), other.float()))
        errors.append(distance and distance / max(float(other.float().norm()), math.ulp(0)))
    return max(error if math.isfinite(error) else math.inf for error in errors)


def timed(function: Callable[[], Any], device: torch.device) -> tuple[Any, float]:
    """The result, and the seconds until the device has it."""
    wait = torch.get_device_module(device).synchronize
    wait(device)
    start = time.perf_counter()
    result = function()
    wait(device)
    return result, time.perf_counter() - start
