"""Decides who serves each call of a patched method: attnjit, or the model's own code."""

import dataclasses
from typing import Any

import torch

from attnjit import _ledger
from attnjit.torch import _rescue
from attnjit.torch._patching import context, structure, trials
from attnjit.torch._patching.context import Kernels
from attnjit.torch._patching.replacement import Call, Keep, Replacement, Role

_PAIR_LAYERS = frozenset(("triangle attention", "trimul", "transition"))
_AS_ASKED = Keep(_ledger.ASKED)


def _objection(replacement: Replacement, call: Call, refusal: Keep | None) -> Keep | None:
    """What stands against the replacement, whatever the call's tensors are."""
    if replacement.part in call.settings.keep:
        return _AS_ASKED
    if refusal is not None:
        return refusal
    if replacement.role is Role.BLOCK and not _PAIR_LAYERS.isdisjoint(call.settings.keep):
        return Keep(None)
    reason = structure.objection(call.module, replacement.method, call.stock, replacement.skips)
    if reason is None:
        return None
    # The layers that a block then calls give their own reasons.
    return Keep(None if replacement.role is Role.BLOCK else reason)


def _attempt(replacement: Replacement, call: Call) -> Any:
    if replacement.role is Role.SAMPLING:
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
    """`refusal` is the answer to every call, if the layer's source is not what attnjit knows."""
    if replacement.role is Role.NETWORK:
        return replacement.run(call)
    if torch.compiler.is_compiling():
        keep = _objection(replacement, call, refusal)
        result = replacement.run(call) if keep is None else keep
        return call.run_stock() if isinstance(result, Keep) else result

    state = context.state
    if state.only_stock is not None:
        return call.run_stock(plain=state.only_stock is Kernels.PLAIN)
    if call.module in state.applied:
        return replacement.run(dataclasses.replace(call, applied=state.applied))
    keep = _objection(replacement, call, refusal)
    result = _attempt(replacement, call) if keep is None else keep
    if isinstance(result, Keep):
        return _run_own(replacement, call, result)
    if replacement.role is not Role.SAMPLING and not state.in_trial:
        _ledger.entries.replaced[replacement.part] += 1
    return result
