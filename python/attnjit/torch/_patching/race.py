"""Times a replacement beside the model's own layer, on this GPU.

Triton and cuEquivariance take seconds to compile, which a job should not pay just to learn that it
does not need them. So the first rival is plain PyTorch, and the model's own kernels run only if
attnjit is not far ahead of that.
"""

import dataclasses
import enum
import functools
from typing import Any

from torch import Tensor

from attnjit import _ledger
from attnjit.torch import _measure, _rescue
from attnjit.torch._patching import context, structure
from attnjit.torch._patching.context import Kernels
from attnjit.torch._patching.replacement import Call, Replacement, Role

_SHORTEST_SECONDS = 5e-4  # a shorter call shows the host's speed, and not the kernels'
_FAR_AHEAD = 3.0
_SAMPLE_TOKENS = 192  # plain PyTorch's scores grow with the cube of the length
_LAYER_TOKENS = 512  # the models' outer products take 4 KiB for each pair


class Outcome(enum.Enum):
    UNDECIDED = enum.auto()
    STAYS = enum.auto()
    SLOWER = enum.auto()
    CLOSE = enum.auto()
    """Of a block, which leaves the rest of the race to its layers."""


def _sample(replacement: Replacement, call: Call, tokens: int) -> tuple[Call, float]:
    """A layer's call on its first tokens and rows, and the whole call's size over that one's."""

    def cut(name: str, value: object) -> object:
        if not isinstance(value, Tensor):
            return value
        lengths = value.ndim if name.endswith("mask") else value.ndim - 1
        return value[(slice(tokens),) * lengths]

    whole = max(call.tensors, key=Tensor.numel)
    if replacement.role is Role.ATTENTION or whole.ndim < 3 or max(whole.shape[-3:-1]) <= tokens:
        return call, 1.0
    part = dataclasses.replace(call, options={n: cut(n, v) for n, v in call.options.items()})
    return part, whole.numel() / max(map(Tensor.numel, part.tensors))


def _own(call: Call, kernels: Kernels) -> _measure.Prepare:
    def run_stock(copy: Call) -> Any:
        with context.changed(only_stock=kernels):
            return copy.run_stock(plain=kernels is Kernels.PLAIN)

    return lambda: functools.partial(run_stock, call.copy())


def _own_seconds(call: Call, kernels: Kernels) -> float | None:
    """None if the model's own code cannot run so, as for a lack of memory."""
    try:
        return _measure.best_time(_own(call, kernels), call.tensors[0].device)
    except _rescue.FAILURES as error:
        _rescue.reason_for(error)  # raises an error of the device
        return None


def can_run(call: Call) -> bool:
    """A hook would take the race's calls for the job's."""
    return not structure.has_hooks_inside(call.module)


def run(replacement: Replacement, call: Call) -> Outcome:
    first = call.tensors[0]

    def ours() -> Any:
        return functools.partial(replacement.run, call.copy())

    seconds = _measure.best_time(ours, first.device, _SHORTEST_SECONDS)
    if seconds < _SHORTEST_SECONDS:
        return Outcome.UNDECIDED
    if replacement.role is Role.LAYER:
        call, _ = _sample(replacement, call, _LAYER_TOKENS)
        first, seconds = call.tensors[0], _measure.best_time(ours, first.device)

    def note(stock_seconds: float, rival: str) -> None:
        race = _ledger.Race(replacement.part, str(list(first.shape)), seconds, stock_seconds, rival)
        _ledger.entries.races.append(race)

    sample, scale = _sample(replacement, call, _SAMPLE_TOKENS)
    plain_seconds = _own_seconds(sample, Kernels.PLAIN)
    if plain_seconds is not None and plain_seconds * scale > _FAR_AHEAD * seconds:
        note(plain_seconds * scale, "plain PyTorch" + (", scaled up" if scale > 1 else ""))
        return Outcome.STAYS
    if replacement.role is Role.BLOCK:
        return Outcome.CLOSE
    own_seconds = _own_seconds(call, Kernels.OWN)
    if own_seconds is None:
        return Outcome.STAYS
    note(own_seconds, "the model's own")
    if own_seconds >= _measure.clear_win(seconds):
        return Outcome.STAYS
    loses = _measure.loses_every_time(ours, _own(call, Kernels.OWN), seconds, first.device)
    return Outcome.SLOWER if loses else Outcome.UNDECIDED
