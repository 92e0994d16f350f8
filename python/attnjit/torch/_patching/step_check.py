"""Holds fused steps of a rollout against the model's own denoiser."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from attnjit import _ledger
from attnjit.torch import _measure, _nested, _rescue
from attnjit.torch._patching import context, verify
from attnjit.torch._patching.context import Kernels
from attnjit.torch._patching.denoiser import Denoiser, first_sample
from attnjit.torch._patching.replacement import Call
from attnjit.torch._precision import asked_dtype
from attnjit.torch._recognition import Differs, steps
from attnjit.torch._recognition.fingerprint import Fingerprint

# Rounding makes the two differ by far less, and a missed layer or mask by far more.
_TOLERANCE = 1e-2
_TOLERANCE_IN_16_BITS = 1e-1
_STRICTER = {"full": 0.02, "tf32": 0.2}  # past that, a run in float32 decides
_SLACK = 1e-4  # for float32's own rounding, in thirty blocks
_ROUNDINGS = 4  # of the coordinates themselves, as they are scaled

_UNCHECKED = (
    "attnjit cannot check this job's diffusion: the model's own step lacks the memory, even for one"
    " sample"
)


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


@dataclasses.dataclass
class OwnStep:
    """One of the model's. It has no result if it lacked the memory."""

    call: Call
    result: Any = None
    seconds: float = math.inf
    is_whole: bool = False
    """If not, it is of the first sample alone."""


class StepCheck:
    def __init__(self, part: str, call: Call, denoiser: Denoiser) -> None:
        self._part, self._denoiser = part, denoiser
        x = call.options[denoiser.coordinates]
        self._device, kind = x.device, x.device.type
        # The sampler may have its own autocast, which has ended by the last check.
        autocast = kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)
        self._autocast = functools.partial(torch.autocast, *autocast)
        is_wide = asked_dtype(x) == torch.float32
        self._tolerance = _TOLERANCE if is_wide else _TOLERANCE_IN_16_BITS
        self._first = OwnStep(self._kept(call))
        self._last: tuple[Call, Any] | None = None
        self._seconds = 0.0
        self._is_known = True
        self.has_lacked_memory = False
        """Whether a step has gone unchecked, or has been checked on one sample only."""

    def audited(
        self, call: Call, fingerprint: Fingerprint, precision: str
    ) -> tuple[OwnStep, Hashable]:
        """Runs a step of unknown source. Also gives what it has done to its varying arguments."""
        self._is_known, call = False, self._kept(call)
        self._tolerance *= _STRICTER[precision]  # its difference from attnjit's may be a small one
        varying = _nested.find(
            Tensor, [call.options.get(name or "") for name in self._denoiser.varying]
        )
        own, program = steps.audited(lambda: self._run_own(call), varying, fingerprint)
        if own.result is None:
            raise Differs("its own step lacks the memory, so attnjit's cannot be checked")
        return own, program

    def run_own_first_step(self, already: OwnStep | None = None) -> None:
        self._first = first = already or self._run_own(self._first.call)
        if first.is_whole:  # that run has loaded PyTorch's kernels
            first.seconds = min(first.seconds, self._run_own(first.call, or_less=False).seconds)

    def _kept(self, call: Call) -> Call:
        name = self._denoiser.coordinates
        own = {name: call.options[name].clone(), **self._denoiser.without_cache}
        return dataclasses.replace(call, options=call.options | own)

    def _run_own(self, call: Call, or_less: bool = True) -> OwnStep:
        """Unknown source may branch on the number of samples, so one does not stand for all."""
        with contextlib.suppress(torch.cuda.OutOfMemoryError):
            return OwnStep(call, *_measure.timed(lambda: _own_step(call), self._device), True)
        if or_less:
            self.has_lacked_memory = True
            if self._is_known and (less := self._denoiser.of_one_sample(call)):
                with contextlib.suppress(torch.cuda.OutOfMemoryError):
                    return OwnStep(less, _own_step(less))
        return OwnStep(call)

    def _against_float32(self, own: OwnStep, found: Any) -> tuple[float, float]:
        """The error and its bound. Both are NaN, which fails, if the check cannot be made."""
        if own.result is None:
            return math.nan, math.nan
        distance = functools.partial(_distance, noisy=own.call.options[self._denoiser.coordinates])
        try:
            reference, bound = verify.reference_and_bound(own.call, own.result, distance)
        except _rescue.FAILURES as error:
            _rescue.reason_for(error)  # raises an error of the device
            return math.nan, math.nan
        return distance(found, reference), bound + _SLACK

    def mismatch(self, step: str, own: OwnStep, found: Any) -> str | None:
        noisy, distance = own.call.options[self._denoiser.coordinates], 0.0
        if own.result is not None:
            found = found if own.is_whole else _nested.replace(Tensor, first_sample, found)
            distance = _distance(found, own.result, noisy)
        elif self._is_known:  # attnjit's step is then the job's only way to a result
            _ledger.warn_once("unchecked step", _UNCHECKED)
        else:
            return f"its own {step} step lacks the memory, so attnjit's cannot be checked"
        is_close = distance <= self._tolerance
        if is_close and not own.call.settings.verify:
            return None
        # The model's own rounding may be as large, with weights that amplify it.
        error, bound = self._against_float32(own, found)
        if own.call.settings.verify:
            name = f"{list(noisy.shape)}, {step} step"
            own_seconds = self._first.seconds if self._first.is_whole else 0.0
            _ledger.add_check(
                _ledger.Check(self._part, name, error, bound, self._seconds, own_seconds)
            )
        if is_close or error <= bound < math.inf:
            return None
        return f"attnjit's {step} step is off by {distance:.1e}"

    def first_mismatch(self, found: Any, again: Callable[[], Any]) -> str | None:
        self._seconds = _measure.timed(again, self._device)[1]
        return self.mismatch("first", self._first, found)

    def is_slower(self, again: Callable[[], Any]) -> bool:
        first = self._first
        if not first.is_whole:
            return False
        shape = str(list(first.call.options[self._denoiser.coordinates].shape))
        race = _ledger.Race(self._part, shape, self._seconds, first.seconds, "the model's own")
        _ledger.entries.races.append(race)
        if first.seconds >= _measure.clear_win(self._seconds):
            return False
        own = functools.partial(_own_step, first.call)
        return _measure.loses_every_time(lambda: again, lambda: own, self._seconds, self._device)

    def note(self, call: Call, found: Any) -> None:
        """Of each later step, since any may be the last."""
        self._last = self._kept(call), _copies(found)

    def last_mismatch(self) -> str | None:
        assert self._last is not None
        call, found = self._last
        with torch.no_grad(), self._autocast():
            own = OwnStep(call) if self._first.result is None else self._run_own(call)
            return self.mismatch("last", own, found)
