"""The calls of a denoiser in one run of a sampler, and when the fused one may serve them."""

import contextlib
import dataclasses
import operator
import weakref
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from attnjit import _ledger
from attnjit._library import Error, Precision
from attnjit.torch import _launch, _nested, _rescue
from attnjit.torch._diffusion import Unfit
from attnjit.torch._diffusion.denoiser import FusedDenoiser
from attnjit.torch._diffusion.watch import FixedTensors
from attnjit.torch._patching import origins, structure
from attnjit.torch._patching.denoiser import Denoiser
from attnjit.torch._patching.replacement import Call, Keep
from attnjit.torch._patching.step_check import OwnStep, StepCheck
from attnjit.torch._precision import asked_dtype, float32_precision, full_products
from attnjit.torch._recognition import Differs, fingerprint
from attnjit.torch._recognition.fingerprint import Fingerprint

PART = "diffusion"
_FAILURES = Unfit, *_rescue.FAILURES
_WRITTEN = "something writes to its weights or to its other inputs between steps"


@dataclasses.dataclass
class _Record:
    """What this process has learnt of a denoiser, until that or one of its weights changes."""

    snapshot: structure.Snapshot | Fingerprint
    weights: Hashable
    verdicts: dict[Hashable, Keep | None] = dataclasses.field(default_factory=dict)
    """For each configuration that has been checked. None if the fused step serves it."""
    programs: set[Hashable] = dataclasses.field(default_factory=set)
    """Of unknown source: each configuration that has passed, with what its audit has seen."""


_records: "weakref.WeakKeyDictionary[Any, _Record]" = weakref.WeakKeyDictionary()
_distrusted: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()  # and why


def forget() -> None:
    _records.clear()
    _distrusted.clear()


def _keep_after(error: Exception) -> Keep:
    if isinstance(error, Unfit | Differs):
        return Keep(str(error))
    return Keep(_rescue.reason_for(error), warning=_rescue.topic_of(error))


def _precision_of(call: Call, weight: Tensor) -> Precision:
    """The operations have nothing faster than TF32's accuracy, which so serves 16 bits too."""
    asked = float32_precision() if asked_dtype(weight) == torch.float32 else "tf32"
    return "full" if (call.precision or asked) == "full" else "tf32"


def _tensors_of(modules: list[Any]) -> list[Tensor]:
    holders = (holder for module in modules for holder in (module._parameters, module._buffers))
    return [tensor for holder in holders for tensor in holder.values() if tensor is not None]


class Rollout:
    """The results of its steps may be used only once `finish` has passed them."""

    @classmethod
    def of(cls, denoiser: Denoiser, module: Any, is_known: bool) -> "Rollout | Keep":
        """Does not wait for the GPU, which may still be busy with the trunk."""
        if reason := _distrusted.get(module):
            return Keep(reason)
        try:
            if not is_known:
                forward = origins.unwrapped(type(module).forward)
                return cls(denoiser, module, fingerprint.of(module, forward, None, whole=True))
            snapshot = structure.examine_tree(module, denoiser.skips)
            return Keep(snapshot) if isinstance(snapshot, str) else cls(denoiser, module, snapshot)
        except _FAILURES as error:
            return _keep_after(error)

    def __init__(
        self, denoiser: Denoiser, module: Any, snapshot: structure.Snapshot | Fingerprint
    ) -> None:
        self._denoiser, self._module, self._snapshot = denoiser, module, snapshot
        # Code of unknown source may depend on anything, so each of its rollouts is checked.
        self._unknown = snapshot if isinstance(snapshot, Fingerprint) else None
        tensors = _tensors_of([module, *snapshot.modules])
        if not _launch.are_plain(*tensors):
            raise Unfit("it has tensors of a subclass")
        if any(tensor.dtype == torch.float64 for tensor in tensors):
            raise Unfit("it runs in float64")
        self._weights = denoiser.weights(module)
        self._watched = [FixedTensors(tensors, are_weights=True)]
        self._fixed: list[Any] = []
        self._fused: FusedDenoiser | None = None
        self._keep: Keep | None = None  # the answer to every further call
        self._record = _Record(snapshot, None)
        self._configuration: Hashable = None
        self._program: Hashable = None
        self._check: StepCheck | None = None  # in the first rollout of a configuration
        self._steps = 0

    def release(self) -> None:
        self._fused = None

    def step(self, call: Call) -> Any:
        if self._keep is None:
            try:
                with torch.cuda.device_of(self._weights.frequencies):
                    result = self._first(call) if self._fused is None else self._next(call)
            except _FAILURES as error:
                result = _keep_after(error)
                # A kernel that cannot be had is not asked for again. Memory may be there next time.
                if isinstance(error, Error):
                    self._record.verdicts[self._configuration] = result
            if not isinstance(result, Keep):
                self._steps += 1
                return result
            self._keep = result
            self.release()
        return self._keep

    def _fixed_in(self, call: Call) -> list[Any]:
        varying = self._denoiser.varying
        fixed = [value for name, value in call.options.items() if name not in varying]
        return [call.module, *_nested.leaves(fixed)]

    def _run(self, call: Call) -> Any:
        assert self._fused is not None
        denoiser, options = self._denoiser, call.options
        out, tokens = self._fused(options[denoiser.coordinates], denoiser.noise_level(options))
        return out if denoiser.result is None else denoiser.result(self._module, out, tokens)

    def _look_up(self, call: Call, precision: Precision) -> None:
        """A configuration is all that picks the code of either side, with sizes within 2x."""
        record, weights = _records.get(self._module), self._watched[0].fingerprint()
        if not record or record.snapshot is not self._snapshot or record.weights != weights:
            record = _records[self._module] = _Record(self._snapshot, weights)
        x = call.options[self._denoiser.coordinates]
        numbers = precision, float32_precision(), asked_dtype(x), x.dtype, x.device
        switches = tuple(value for value in call.options.values() if isinstance(value, bool))
        sizes = tuple(size.bit_length() for size in x.shape)
        self._record = record
        self._configuration = numbers, switches, sizes, call.settings.verify

    def _run_own_steps(self, call: Call, precision: Precision) -> tuple[StepCheck, OwnStep] | None:
        """Unknown source gets one step in every rollout, which this returns, or the whole check."""
        has_passed = self._configuration in self._record.verdicts
        if has_passed and not self._unknown:
            return None
        check, first = StepCheck(PART, call, self._denoiser), None
        if self._unknown:
            step = self._denoiser.midway(call, self._weights.sigma_data) if has_passed else call
            own, program = check.audited(step, self._unknown, precision)
            self._program = self._configuration, program
            if has_passed and self._program in self._record.programs:
                return check, own
            first = None if has_passed else own
        self._check = check
        check.run_own_first_step(first)
        return None

    def _distrust(self, reason: str) -> Keep:
        _distrusted[self._module] = reason
        return Keep(reason, warning="mismatch")

    def _first(self, call: Call) -> Any:
        if call.module is not self._module:
            raise Unfit("the sampler calls another denoiser")
        self._fixed = self._fixed_in(call)
        tensors = [leaf for leaf in self._fixed if isinstance(leaf, Tensor)]
        if not _launch.are_plain(*tensors, *call.tensors):
            raise Unfit("it has tensors of a subclass")
        precision = _precision_of(call, self._weights.frequencies)
        self._look_up(call, precision)
        if (keep := self._record.verdicts.get(self._configuration)) is not None:
            return keep
        self._watched.append(FixedTensors(tensors, are_weights=False))
        # The model's own steps go first, so that the two never need their memory at once.
        spot = self._run_own_steps(call, precision)
        is_raised = precision == "full" and float32_precision() != "full"
        with full_products() if is_raised else contextlib.nullcontext():
            inputs = self._denoiser.inputs(self._module, call.options)
        self._fused = FusedDenoiser(self._weights, inputs, precision)
        del inputs  # with its pair tensor
        if spot and (reason := spot[0].mismatch("middle", spot[1], self._run(spot[1].call))):
            return self._distrust(reason)
        result = self._run(call)
        if self._check is None:
            return result
        if reason := self._check.first_mismatch(result, lambda: self._run(call)):
            return self._distrust(reason)
        if self._check.is_slower(lambda: self._run(call)):
            slower = Keep("it is faster than attnjit's on this GPU", warning="slower")
            self._record.verdicts[self._configuration] = slower
            return slower
        return result

    def _next(self, call: Call) -> Any:
        result = self._run(call)
        # These are asked after the launches, so that the GPU does not wait for the answers.
        fixed = self._fixed_in(call)
        if len(fixed) != len(self._fixed) or not all(map(operator.is_, fixed, self._fixed)):
            return self._stop("its arguments change from step to step")
        if self._settings_have_changed():
            return self._stop("its settings change from step to step")
        # A check may wait for the GPU. What writes in every step has done so by the second.
        thorough = self._check is not None and self._steps == 1
        if any(
            map(FixedTensors.have_changed if thorough else FixedTensors.were_written, self._watched)
        ):
            return self._stop(_WRITTEN)
        if self._check is not None:
            self._check.note(call, result)
        return result

    def _settings_have_changed(self) -> bool:
        return self._unknown is not None and not self._unknown.is_current()

    def _stop(self, reason: str) -> Keep:
        """The steps so far were right, but the model's own code can no longer repeat them."""
        _distrusted[self._module] = reason
        self._check, self._watched = None, []
        return Keep(reason)

    def finish(self, sampled: Any) -> str | None:
        """If it gives a reason, all the results are void."""
        self.release()  # the model's own step needs the memory
        if not self._steps:
            return None
        reason = _WRITTEN if any(map(FixedTensors.have_changed, self._watched)) else None
        if reason is None and not all(t.isfinite().all() for t in _nested.find(Tensor, sampled)):
            return "attnjit's result is not finite"  # which may be the fault of this job alone
        if reason is None and self._check is not None and self._steps > 1:
            reason = self._check.last_mismatch()
            if not self._check.has_lacked_memory:
                self._record.verdicts.setdefault(self._configuration, None)
                self._record.programs.add(self._program)
            elif reason and self._unknown:
                return reason  # and a smaller job may have the memory
        if reason is None:
            _ledger.entries.replaced[PART] += self._steps
        else:
            _distrusted[self._module] = reason
        return reason
