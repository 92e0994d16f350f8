"""The calls of a denoiser in one run of a sampler: recorded, then checked, then replayed."""

import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit import _ledger
from attnjit.torch import _nested
from attnjit.torch._measure import relative_error, timed
from attnjit.torch._replay import graph, hoist
from attnjit.torch._replay.merge import merge_linears
from attnjit.torch._replay.pack import pack_biases
from attnjit.torch._replay.program import Program, ShapeChanged
from attnjit.torch._replay.tape import Tape, record

Function = Callable[..., Any]

_MAX_TAPES = 4  # a sampler may split its samples into chunks of a few sizes
_SHARE_OF_FREE_MEMORY = 0.5
# A replay runs the same kernels, but atomic sums round differently from run to run, and 16-bit
# layers amplify that. A step that the tape has missed is off by far more.
_TOLERANCE = 1e-2


def _budget(device: torch.device) -> int:
    if device.type != "cuda":
        return sys.maxsize
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(_SHARE_OF_FREE_MEMORY * (torch.cuda.mem_get_info(device)[0] + cached))


def _extent(tensor: Tensor) -> Tensor:
    """The memory from the first element to the last, which `copy_` takes with any strides."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.as_strided((last + 1,), (1,))


def _copies(result: Any) -> Any:
    return _nested.replace(Tensor, Tensor.clone, result)


class _Replay:
    """The calls whose inputs have one layout, and whose other arguments are the same objects."""

    def __init__(self, name: str, verify: bool, inputs: Sequence[Tensor], fixed: list[Any]) -> None:
        self._name, self._verify = name, verify
        self._fixed = fixed  # so that no other object takes the address of one
        self._inputs = [t.new_empty_strided(t.shape, t.stride()) for t in inputs]
        self._tape: Tape | None = None
        self._run: Function | None = None
        self._stage = _Replay._record  # unbound, or a cycle would keep the tensors alive

    def __call__(self, function: Function, inputs: Sequence[Tensor]) -> Any:
        for own, given in zip(self._inputs, inputs, strict=True):
            _extent(own).copy_(_extent(given))
        return self._stage(self, function, inputs)

    def _give_up(self, reason: str) -> None:
        _ledger.kept.setdefault(self._name, reason)
        self._tape = self._run = None
        self._stage = _Replay._stock

    def _stock(self, function: Function, inputs: Sequence[Tensor]) -> Any:
        return function(*inputs)

    def _record(self, function: Function, inputs: Sequence[Tensor]) -> Any:
        result, self._tape = record(function, self._inputs)
        self._stage = _Replay._check
        if (reason := hoist.objection(self._tape)) is not None:
            self._give_up(reason)
            for given, own in zip(inputs, self._inputs, strict=True):  # which it may have changed
                _extent(given).copy_(_extent(own))
        return _copies(result)

    def _build(self, tape: Tape) -> Function:
        device = self._inputs[0].device
        tape = pack_biases(merge_linears(tape))
        split = hoist.split(tape, _budget(device))
        program = Program(tape, split)
        if device.type != "cuda":
            return program
        written = (*tape.inputs, *(buffer for step in split.each for buffer in step.writes))
        try:
            if any(buffer.device != device for buffer in written):
                raise RuntimeError("a part of the step runs on another device")
            return graph.capture(program, device)
        except RuntimeError as error:
            _ledger.kept.setdefault(f"{self._name} graph", str(error).partition("\n")[0])
            return program

    def _check(self, function: Function, inputs: Sequence[Tensor]) -> Any:
        """The second call has new inputs, so it shows whatever the tape wrongly takes as fixed."""
        assert self._tape is not None
        device = inputs[0].device
        expected, stock_seconds = timed(lambda: function(*inputs), device)
        try:
            self._run = self._build(self._tape)
            found, seconds = timed(self._run, device)
        except RuntimeError as error:  # such as a changed shape, or too little memory
            self._give_up(str(error).partition("\n")[0].partition(". ")[0])
            return expected
        difference = relative_error(found, expected)
        if self._verify:
            name = f"{self._name} replay"
            _ledger.checks.append(
                _ledger.Check(name, difference, _TOLERANCE, seconds, stock_seconds)
            )
        if difference <= _TOLERANCE:
            _ledger.replaced[self._name] = None
            self._stage = _Replay._replay
        else:
            self._give_up(f"a replay is off by {difference:.1e}, as with a kernel outside PyTorch")
        return expected

    def _replay(self, function: Function, inputs: Sequence[Tensor]) -> Any:
        assert self._run is not None
        try:
            return _copies(self._run())
        except ShapeChanged as error:
            self._give_up(str(error))
            return function(*inputs)


class Rollout:
    """Holds its tapes, tensors and graphs until the `with` statement ends."""

    def __init__(self, name: str, verify: bool = False) -> None:
        self._name, self._verify = name, verify
        self._replays: dict[Hashable, _Replay] = {}

    def __enter__(self) -> "Rollout":
        return self

    def __exit__(self, *_: object) -> None:
        if self._replays:
            self._replays.clear()
            torch.cuda.empty_cache()  # returns the graphs' pools

    @property
    def is_new(self) -> bool:
        return not self._replays

    def step(self, function: Function, inputs: Sequence[Tensor], fixed: Any) -> Any:
        """Gives `function(*inputs)`. All else that it reads is in `fixed`, and never written."""
        leaves = _nested.leaves(fixed)
        key = (
            tuple((t.shape, t.stride(), t.dtype, t.device) for t in inputs),
            tuple(leaf if isinstance(leaf, int | float | str) else (id(leaf),) for leaf in leaves),
        )
        if key not in self._replays:
            if len(self._replays) == _MAX_TAPES:
                _ledger.kept.setdefault(self._name, "its arguments change from step to step")
                return function(*inputs)
            self._replays[key] = _Replay(self._name, self._verify, inputs, leaves)
        return self._replays[key](function, inputs)
