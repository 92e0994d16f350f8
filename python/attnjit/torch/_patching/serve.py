"""Decides who serves each call of a patched method: attnjit, or the model's own code."""

import dataclasses
import functools
from typing import Any

import torch

from attnjit import _ledger, _models
from attnjit.torch import _rescue
from attnjit.torch._patching import context, structure, trials
from attnjit.torch._patching.context import Kernels
from attnjit.torch._patching.replacement import Call, Keep, Replacement, Role
from attnjit.torch._recognition import layers

_PAIR_LAYERS = frozenset(("triangle attention", "trimul", "transition"))
_SELF_CHECKED = Role.AROUND, Role.SAMPLING
_AS_ASKED = Keep(_ledger.ASKED)


def _can_recognise(replacement: Replacement) -> bool:
    return replacement.can_be_checked and not torch.compiler.is_compiling()


def _recognise(replacement: Replacement, call: Call) -> Keep | None:
    call.is_known = False
    keep = layers.objection(replacement, call)
    # The layers that a block then calls give their own reasons, but for a block that differs.
    return Keep(None) if keep and replacement.role is Role.BLOCK and not keep.warning else keep


def _objection(replacement: Replacement, call: Call, refusal: Keep | None) -> Keep | None:
    """What stands against the replacement, whatever the call's tensors are."""
    if replacement.part in call.settings.keep:
        return _AS_ASKED
    if replacement.role is Role.BLOCK and not _PAIR_LAYERS.isdisjoint(call.settings.keep):
        return Keep(None)
    if refusal is not None:
        return _recognise(replacement, call) if _can_recognise(replacement) else refusal
    reason = structure.objection(call.module, replacement.method, call.stock, replacement.skips)
    if reason is None:
        return None
    if _can_recognise(replacement) and _models.is_fork(type(call.module).__module__):
        return _recognise(replacement, call)  # it may be a submodule whose source is unknown
    # The layers that a block then calls give their own reasons.
    return Keep(None if replacement.role is Role.BLOCK else reason)


def _attempt(replacement: Replacement, call: Call) -> Any:
    if replacement.role in _SELF_CHECKED:
        return replacement.run(call)
    try:
        verdict = trials.verdict(replacement, call)
        return replacement.run(call) if verdict is None else verdict
    except _rescue.FAILURES as error:
        if not call.can_start_again:
            raise
        return trials.after_failure(replacement, call, error)


def _run_own(replacement: Replacement, call: Call, keep: Keep) -> Any:
    counts = not context.state.in_trial
    if counts and keep.reason is not None and keep.warning is None:
        _ledger.keep(replacement.part, keep.reason)
    # A user who keeps an attention layer means the attention inside it too.
    whole = keep is _AS_ASKED and replacement.role in (Role.ATTENTION, Role.PAIR)
    with context.changed(only_stock=Kernels.OWN if whole else None, applied=call.applied):
        result = call.run_stock()
    # Only now is it clear that an error was attnjit's, and not the job's.
    if counts and keep.reason is not None and keep.warning is not None:
        _rescue.warn(keep.warning, replacement.part, keep.reason)
        _ledger.keep(replacement.part, keep.reason)
    return result


def serve(replacement: Replacement, call: Call, refusal: Keep | None) -> Any:
    """With a `refusal`, the source is unknown. It answers a call that cannot be checked."""
    if replacement.role is Role.NETWORK:
        return replacement.run(call)
    if torch.compiler.is_compiling():
        keep = _objection(replacement, call, refusal)
        result = replacement.run(call) if keep is None else keep
        return call.run_stock() if isinstance(result, Keep) else result

    state = context.state
    if state.only_stock is not None:
        if state.on_inner_call is not None:
            objection = functools.partial(_objection, replacement, call, refusal)
            return state.on_inner_call(replacement, call, objection)
        return call.run_stock(plain=state.only_stock is Kernels.PLAIN)
    if call.module in state.applied:
        return replacement.run(dataclasses.replace(call, applied=state.applied))
    keep = _objection(replacement, call, refusal)
    result = _attempt(replacement, call) if keep is None else keep
    if isinstance(result, Keep):
        return _run_own(replacement, call, result)
    if replacement.role not in _SELF_CHECKED and not state.in_trial:
        _ledger.entries.replaced[replacement.part] += 1
    return result
