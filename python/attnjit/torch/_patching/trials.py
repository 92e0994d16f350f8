"""Tries a replacement on copies of the first call of each kind, and remembers how it went."""

import contextlib
import weakref
from collections.abc import Hashable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from attnjit._library import Error
from attnjit.torch import _rescue
from attnjit.torch._patching import context, race, verify
from attnjit.torch._patching.replacement import Call, Keep, Replacement, Role
from attnjit.torch._precision import asked_dtype, float32_precision

# A kind is all that picks a call's kernels but its lengths. A case is a kind at given lengths.
_verdicts: dict[Hashable, Keep | None] = {}  # by case
_decided: dict[Hashable, Keep | None] = {}  # by kind: the races that were long enough to tell
_verified: set[Hashable] = set()
_slower: set[Hashable] = set()  # the forms of the layers that have lost a race

_forms: "weakref.WeakKeyDictionary[Any, int]" = weakref.WeakKeyDictionary()
_form_numbers: dict[Hashable, int] = {}


def forget() -> None:
    for memory in (_verdicts, _decided, _verified, _slower):
        memory.clear()


def _form(module: Any) -> int:
    """A number for the module's class and widths."""
    if module not in _forms:
        form = type(module), tuple(parameter.shape for parameter in module.parameters())
        _forms[module] = _form_numbers.setdefault(form, len(_form_numbers))
    return _forms[module]


def _case(replacement: Replacement, call: Call) -> tuple[Hashable, Hashable]:
    tensors = call.tensors
    first = tensors[0]
    numbers = first.dtype, asked_dtype(first), call.precision, float32_precision()
    modes = call.module.training, torch.is_grad_enabled(), call.settings.verify
    kind = replacement.part, _form(call.module), first.device, numbers, modes
    return kind, tuple([t.shape for t in tensors])


@contextlib.contextmanager
def unnoticed(device: torch.device) -> Iterator[None]:
    """Spares the job's random numbers, its dispatch modes, and a checkpoint's saved tensors."""
    with (
        context.changed(in_trial=True),
        _disable_current_modes(),
        torch.random.fork_rng([device] if device.type == "cuda" else []),
        torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved),
    ):
        yield


def _race(replacement: Replacement, call: Call, kind: Hashable) -> Keep | None:
    outcome = race.run(replacement, call)
    if replacement.role is Role.BLOCK and outcome is race.Outcome.CLOSE:
        call.copy().run_stock()  # its layers race, one by one
        layers = (getattr(call.module, name) for name in replacement.skips)
        if not _slower.isdisjoint(map(_form, layers)):
            _decided[kind] = Keep(None)
    elif outcome is race.Outcome.SLOWER:
        _slower.add(_form(call.module))
        _decided[kind] = Keep("it is faster than attnjit's on this GPU", warning="slower")
    elif outcome is race.Outcome.STAYS:
        _decided[kind] = None
    return _decided.get(kind)


def _try(replacement: Replacement, call: Call, kind: Hashable) -> Keep | None:
    verifies = call.settings.verify and kind not in _verified and not call.module.training
    races = kind not in _decided and replacement.role is not Role.EMBEDDER and race.can_run(call)
    if verifies or races:
        with unnoticed(call.tensors[0].device):
            if isinstance(replacement.run(call.copy()), Keep):  # also loads the kernels
                return None
            with torch.no_grad():
                if verifies:
                    _verified.add(kind)
                    verify.check(replacement, call)
                if races:
                    return _race(replacement, call, kind)
    return _decided.get(kind)


def verdict(replacement: Replacement, call: Call) -> Keep | None:
    """None if the replacement is to serve the call."""
    case = _case(replacement, call)
    if case not in _verdicts:
        if call.tensors[0].is_cuda and torch.cuda.is_current_stream_capturing():
            return _decided.get(case[0])  # nothing can be timed now
        _verdicts[case] = _try(replacement, call, case[0])
    return _verdicts[case]


def after_failure(replacement: Replacement, call: Call, error: Exception) -> Keep:
    """A kernel that cannot be had is not asked for again. Memory may be there the next time."""
    keep = Keep(_rescue.reason_for(error), warning=_rescue.topic_of(error))
    if isinstance(error, Error):
        # The layers that a block then calls give their own reasons.
        keep = _verdicts[_case(replacement, call)] = (
            Keep(None) if replacement.role is Role.BLOCK else keep
        )
    return keep
