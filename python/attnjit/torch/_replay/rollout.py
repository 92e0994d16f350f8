"""The calls of a denoiser in one run of a sampler: recorded, checked, replayed, checked again."""

import contextlib
import functools
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit import _ledger
from attnjit.torch import _measure, _nested, _rescue
from attnjit.torch._replay import graph, hoist, watch
from attnjit.torch._replay.merge import merge_linears
from attnjit.torch._replay.pack import pack_biases
from attnjit.torch._replay.program import Program
from attnjit.torch._replay.tape import Tape, record

Function = Callable[..., Any]

_MAX_TAPES = 4  # a sampler may split its samples into chunks of a few sizes
_SHARE_OF_FREE_MEMORY = 0.5
# A replay runs the same kernels, but atomic sums round differently from run to run, and 16-bit
# layers amplify that. A step that the tape has missed is off by far more.
_TOLERANCE = 1e-2
_WRITTEN = "something writes to its weights or to its other inputs between steps"


def _budget(device: torch.device) -> int:
    if device.type != "cuda":
        return sys.maxsize
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(_SHARE_OF_FREE_MEMORY * (torch.cuda.mem_get_info(device)[0] + cached))


def _extent(tensor: Tensor) -> Tensor:
    """The memory from the first element to the last, which `copy_` takes with any strides."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.as_strided((last + 1,), (1,))


def _own_copy(tensor: Tensor) -> Tensor:
    """With the same strides, on which a function may branch."""
    return _extent(tensor).clone().as_strided(tensor.shape, tensor.stride())


def _copies(result: Any) -> Any:
    return _nested.replace(Tensor, Tensor.clone, result)


def _difference(found: Any, expected: Any, noisy: Tensor) -> float:
    """Relative to the result, or to what the step has changed if that is less.

    At the last steps a denoiser returns nearly its input, whatever its network says.
    """
    difference = _measure.relative_error(found, expected)
    if not isinstance(expected, Tensor) or expected.shape != noisy.shape or not difference:
        return difference
    rounding = torch.finfo(expected.dtype).eps / _TOLERANCE
    change = _measure.relative_error(noisy, expected) + rounding
    return difference / min(change, 1.0)


def _present_autocast(device: torch.device) -> Callable[[], contextlib.AbstractContextManager[Any]]:
    """Gives a context that has autocast as it is now. A sampler may have turned it off."""
    enabled, dtype = torch.is_autocast_enabled(device.type), torch.get_autocast_dtype(device.type)
    return functools.partial(torch.autocast, device.type, dtype, enabled)


class _Replay:
    """The calls whose inputs have one layout, and whose other arguments are the same objects."""

    def __init__(self, rollout: "Rollout", inputs: Sequence[Tensor], fixed: list[Any]) -> None:
        self._name, self._verify, self._no_graph = rollout.name, rollout.verify, rollout.no_graph
        self._fixed = fixed  # so that no other object takes the address of one
        self._inputs = [_own_copy(given) for given in inputs]
        self._device = inputs[0].device
        self._autocast = _present_autocast(self._device)
        self._tape: Tape | None = None
        self._watched = watch.FixedTensors(())
        self._run: Function | None = None
        self._stage = _Replay._record  # unbound, or a cycle would keep the tensors alive
        self._reason = ""  # why the function runs as it is
        self._last: tuple[Function, Sequence[Tensor], Any] | None = None  # the last replayed call
        self._seconds = 0.0
        self.replays = 0

    def __call__(self, function: Function, inputs: Sequence[Tensor]) -> Any:
        for own, given in zip(self._inputs, inputs, strict=True):
            _extent(own).copy_(_extent(given))
        return self._stage(self, function, inputs)

    def release(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        self._tape = self._run = None

    def _give_up(self, reason: str) -> None:
        self.release()
        self._reason, self._stage = reason, _Replay._stock
        _ledger.keep(self._name, reason)

    def _stock(self, function: Function, inputs: Sequence[Tensor]) -> Any:
        _ledger.keep(self._name, self._reason)
        return function(*inputs)

    def _record(self, function: Function, inputs: Sequence[Tensor]) -> Any:
        try:
            result, self._tape = record(function, self._inputs)
        except _rescue.FAILURES as error:
            reason = _rescue.reason_for(error)
        else:
            return self._after_recording(result, inputs)
        result = function(*inputs)  # raises again, if the error is the function's own
        self._give_up(f"it cannot be recorded: {reason}")
        return result

    def _after_recording(self, result: Any, inputs: Sequence[Tensor]) -> Any:
        assert self._tape is not None
        if (reason := hoist.objection(self._tape)) is None:
            self._watched = watch.FixedTensors(self._tape.fixed_tensors())
            self._stage = _Replay._check
        else:
            self._give_up(reason)
            for given, own in zip(inputs, self._inputs, strict=True):  # which it may have changed
                _extent(given).copy_(_extent(own))
        return _copies(result)

    def _build(self, tape: Tape) -> Function:
        tape = pack_biases(merge_linears(tape))
        split = hoist.split(tape, _budget(self._device))
        program = Program(tape, split)
        if self._device.type != "cuda":
            return program
        reason = self._no_graph or graph.objection(self._device)
        written = (*tape.inputs, *(buffer for step in split.each for buffer in step.writes))
        if reason is None and any(buffer.device != self._device for buffer in written):
            reason = "a part of the step runs on another device"
        if reason is None:
            try:
                return graph.capture(program.on_streams, self._device)
            except RuntimeError as error:
                reason = _rescue.reason_for(error)
        _ledger.keep("graphs", reason, calls=0)
        return program

    def _mismatch(self, step: str, difference: float, stock_seconds: float) -> str | None:
        if self._verify:
            figures = difference, _TOLERANCE, self._seconds, stock_seconds
            _ledger.add_check(_ledger.Check(self._name, f"replay, {step} step", *figures))
        if difference <= _TOLERANCE:
            return None
        return f"a replay is off by {difference:.1e} at its {step} step"

    def _is_slower(self, own: Function, stock_seconds: float) -> bool:
        run = self._run
        assert run is not None
        return stock_seconds < _measure.clear_win(self._seconds) and _measure.loses_every_time(
            lambda: run, lambda: own, self._seconds, self._device
        )

    def _check(self, function: Function, inputs: Sequence[Tensor]) -> Any:
        """The second call has new inputs, so it shows whatever the tape wrongly takes as fixed."""
        assert self._tape is not None
        state, own = watch.python_state(self._fixed), functools.partial(function, *inputs)
        expected, stock_seconds = _measure.timed(own, self._device)
        reason = _WRITTEN if self._watched.have_changed() else None
        if not watch.is_same_state(state, watch.python_state(self._fixed)):
            reason = "it changes its own state in each step, as a counter does"
        if reason is None:
            try:
                self._run = self._build(self._tape)
                found, self._seconds = _measure.timed(self._run, self._device)
                difference = _difference(found, expected, inputs[0])
                reason = self._mismatch("second", difference, stock_seconds)
                if reason is None and self._is_slower(own, stock_seconds):
                    reason = "it is faster than attnjit's replay on this GPU"
            except _rescue.FAILURES as error:  # such as a changed shape, or too little memory
                reason = _rescue.reason_for(error)
        if reason is None:
            self._stage = _Replay._replay
        else:
            self._give_up(reason)
        return expected

    def _replay(self, function: Function, inputs: Sequence[Tensor]) -> Any:
        assert self._run is not None
        try:
            result = self._run()
            # Asked after the launch, so that the GPU does not wait for the answer.
            reason = _WRITTEN if self._watched.were_written() else None
        except _rescue.FAILURES as error:
            reason = _rescue.reason_for(error)
        if reason is not None:
            self._give_up(reason)
            if reason is _WRITTEN:
                self._last = None  # which the function can no longer repeat
            return function(*inputs)
        self._last = function, [_own_copy(given) for given in inputs], _copies(result)
        self.replays += 1
        return _copies(result)

    def finish(self) -> str | None:
        """Why the replays cannot be trusted, judged by the last of them."""
        self.release()  # the function needs the memory
        if self._last is None:
            return None
        if self._watched.have_changed():
            return _WRITTEN
        function, inputs, found = self._last
        with torch.no_grad(), self._autocast():
            expected, stock_seconds = _measure.timed(lambda: function(*inputs), self._device)
        return self._mismatch("last", _difference(found, expected, inputs[0]), stock_seconds)


class Rollout:
    """Holds its tapes, tensors and graphs until the `with` statement ends.

    The results of its steps may be used only once `finish` has passed them.
    """

    def __init__(self, name: str, verify: bool = False, without_graphs: bool = False) -> None:
        self.name, self.verify = name, verify
        self.no_graph = _ledger.ASKED if without_graphs else None
        self._replays: dict[Hashable, _Replay] = {}
        self._gpus: set[torch.device] = set()

    def __enter__(self) -> "Rollout":
        return self

    def __exit__(self, *_: object) -> None:
        for replay in self._replays.values():
            replay.release()
        self._replays.clear()
        for device in self._gpus:
            graph.release_memory(device)  # the graphs' pools

    def step(self, function: Function, inputs: Sequence[Tensor], fixed: Any) -> Any:
        """Gives `function(*inputs)`. All else that it reads is in `fixed`."""
        leaves = _nested.leaves(fixed)
        key = (
            tuple((t.shape, t.stride(), t.dtype, t.device) for t in inputs),
            tuple(leaf if isinstance(leaf, int | float | str) else (id(leaf),) for leaf in leaves),
        )
        if key not in self._replays:
            if len(self._replays) == _MAX_TAPES:
                _ledger.keep(self.name, "its arguments change from step to step")
                return function(*inputs)
            self._replays[key] = _Replay(self, inputs, leaves)
            self._gpus.update(t.device for t in inputs if t.is_cuda)
        return self._replays[key](function, inputs)

    def finish(self) -> str | None:
        """Checks the last replayed steps. If it gives a reason, all the results are void."""
        for replay in self._replays.values():
            if (reason := replay.finish()) is not None:
                return reason
        if replays := sum(replay.replays for replay in self._replays.values()):
            _ledger.entries.replaced[self.name] += replays
        return None
