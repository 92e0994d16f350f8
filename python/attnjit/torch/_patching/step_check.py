"""Holds the first and the last fused step of a rollout against the model's own denoiser."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from attnjit import _ledger
from attnjit.torch import _measure, _nested, _rescue
from attnjit.torch._patching import context, verify
from attnjit.torch._patching.context import Kernels
from attnjit.torch._patching.replacement import Call, Options
from attnjit.torch._precision import asked_dtype
from attnjit.torch._recognition import steps
from attnjit.torch._recognition.fingerprint import Fingerprint

# Rounding makes the two differ by far less, and a missed layer or mask by far more.
_TOLERANCE = 1e-2
_TOLERANCE_IN_16_BITS = 1e-1
_STRICTER = {"full": 0.02, "tf32": 0.2}  # past that, a run in float32 decides
_SLACK = 1e-4  # for float32's own rounding, in thirty blocks
_ROUNDINGS = 4  # of the coordinates themselves, as they are scaled


def _distance(found: Any, expected: Any, noisy: Tensor) -> float:
    """Relative to the result, or to what the step has changed if that is less.

    At the last steps a denoiser returns nearly its input, whatever its network says.
    """
    distance = _measure.relative_error(found, expected)
    if not isinstance(expected, Tensor) or not distance:
        return distance
    change = _measure.relative_error(noisy * (expected != 0), expected)  # padding comes out as 0
    if change >= 1:
        return distance
    beyond_rounding = distance - _ROUNDINGS * torch.finfo(expected.dtype).eps
    return max(beyond_rounding, 0.0) / max(change, math.ulp(0))


def _copies(nest: Any) -> Any:
    return _nested.replace(Tensor, Tensor.clone, nest)


def _own_step(call: Call) -> Any:
    with context.changed(only_stock=Kernels.PLAIN):
        return call.run_stock(plain=True)


class StepCheck:
    def __init__(self, part: str, call: Call, coordinates: str, without_cache: Options) -> None:
        self._part, self._coordinates, self._without_cache = part, coordinates, without_cache
        self._first = self._kept(call)
        x = call.options[coordinates]
        self._device, kind = x.device, x.device.type
        # The sampler may have its own autocast, which has ended by the last check.
        autocast = kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)
        self._autocast = functools.partial(torch.autocast, *autocast)
        is_wide = asked_dtype(x) == torch.float32
        self._tolerance = _TOLERANCE if is_wide else _TOLERANCE_IN_16_BITS
        self._last: tuple[Call, Any] | None = None
        self._seconds = 0.0
        self._expected: Any = None
        self._own_seconds = math.inf
        self._audited: Callable[[Callable[[], Any]], Any] = lambda step: step()
        self._needs_own = False
        self.has_lacked_memory = False

    def audit(self, varying: tuple[str, ...], fingerprint: Fingerprint, precision: str) -> None:
        """For unknown source, whose difference from attnjit's step may be a small one."""
        tensors = _nested.find(Tensor, [self._first.options.get(name) for name in varying])
        self._audited = lambda step: steps.audited(step, tensors, fingerprint)
        self._tolerance *= _STRICTER[precision]
        self._needs_own = True

    def run_own_first_step(self) -> None:
        self._expected, self._own_seconds = self._audited(lambda: self._timed_own_step(self._first))
        if self._expected is not None:  # that run has loaded PyTorch's kernels
            self._own_seconds = min(self._own_seconds, self._timed_own_step(self._first)[1])

    def _kept(self, call: Call) -> Call:
        own = {self._coordinates: call.options[self._coordinates].clone(), **self._without_cache}
        return dataclasses.replace(call, options=call.options | own)

    def _timed_own_step(self, call: Call) -> tuple[Any, float]:
        """No result if it lacks the memory. attnjit's step is then the job's only way to one."""
        with contextlib.suppress(torch.cuda.OutOfMemoryError):
            return _measure.timed(lambda: _own_step(call), self._device)
        self.has_lacked_memory = True
        return None, math.inf

    def _against_float32(self, call: Call, found: Any, expected: Any) -> tuple[float, float]:
        """The error and its bound. Both are NaN, which fails, if the check cannot be made."""
        if expected is None:
            return math.nan, math.nan
        distance = functools.partial(_distance, noisy=call.options[self._coordinates])
        try:
            reference, bound = verify.reference_and_bound(call, expected, distance)
        except _rescue.FAILURES as error:
            _rescue.reason_for(error)  # raises an error of the device
            return math.nan, math.nan
        return distance(found, reference), bound + _SLACK

    def _mismatch(self, step: str, call: Call, found: Any, expected: Any) -> str | None:
        if expected is None and self._needs_own:
            return f"the model's own {step} step lacks the memory, so attnjit's cannot be checked"
        noisy = call.options[self._coordinates]
        distance = 0.0 if expected is None else _distance(found, expected, noisy)
        is_close = distance <= self._tolerance
        if is_close and not call.settings.verify:
            return None
        # The model's own rounding may be as large, with weights that amplify it.
        error, bound = self._against_float32(call, found, expected)
        if call.settings.verify:
            name = f"{list(noisy.shape)}, {step} step"
            own_seconds = 0.0 if expected is None else self._own_seconds
            _ledger.add_check(
                _ledger.Check(self._part, name, error, bound, self._seconds, own_seconds)
            )
        if is_close or error <= bound < math.inf:
            return None
        return f"attnjit's {step} step is off by {distance:.1e}"

    def first_mismatch(self, found: Any, again: Callable[[], Any]) -> str | None:
        self._seconds = _measure.timed(again, self._device)[1]
        return self._mismatch("first", self._first, found, self._expected)

    def is_slower(self, again: Callable[[], Any]) -> bool:
        if self._expected is None:
            return False
        shape = str(list(self._first.options[self._coordinates].shape))
        race = _ledger.Race(self._part, shape, self._seconds, self._own_seconds, "the model's own")
        _ledger.entries.races.append(race)
        if self._own_seconds >= _measure.clear_win(self._seconds):
            return False
        own = functools.partial(_own_step, self._first)
        return _measure.loses_every_time(lambda: again, lambda: own, self._seconds, self._device)

    def note(self, call: Call, found: Any) -> None:
        """Of each later step, since any may be the last."""
        self._last = self._kept(call), _copies(found)

    def last_mismatch(self) -> str | None:
        assert self._last is not None
        call, found = self._last
        with torch.no_grad(), self._autocast():
            expected = None if self._expected is None else self._timed_own_step(call)[0]
            return self._mismatch("last", call, found, expected)
