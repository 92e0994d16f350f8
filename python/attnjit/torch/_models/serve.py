"""Decides who serves each call of a patched method: attnjit, or the model's own code."""

import dataclasses
from typing import Any

import torch

from attnjit import _ledger
from attnjit.torch import _rescue
from attnjit.torch._models import context, structure, trials
from attnjit.torch._models.context import Kernels
from attnjit.torch._models.layer import Call, Keep, Layer, Role

_PAIR_LAYERS = frozenset(("triangle attention", "trimul", "transition"))
_AS_ASKED = Keep(_ledger.ASKED)


def _objection(layer: Layer, call: Call, refusal: Keep | None) -> Keep | None:
    """What stands against the replacement, whatever the call's tensors are."""
    if layer.name in call.settings.keep:
        return _AS_ASKED
    if refusal is not None:
        return refusal
    if layer.role is Role.BLOCK and not _PAIR_LAYERS.isdisjoint(call.settings.keep):
        return Keep(None)
    reason = structure.objection(call.module, layer.method, call.stock, layer.parts)
    if reason is None:
        return None
    # The layers that a block then calls give their own reasons.
    return Keep(None if layer.role is Role.BLOCK else reason)


def _attempt(layer: Layer, call: Call) -> Any:
    if layer.role is Role.SAMPLING:
        return layer.run(call)
    try:
        verdict = trials.verdict(layer, call)
        return layer.run(call) if verdict is None else verdict
    except _rescue.FAILURES as error:
        if not call.can_start_again:
            raise
        return trials.after_failure(layer, call, error)


def _run_own(layer: Layer, call: Call, keep: Keep) -> Any:
    counts = not context.state.in_trial
    if counts and keep.reason is not None and keep.warning is None:
        _ledger.keep(layer.name, keep.reason)
    # A user who keeps an attention layer means the attention inside it too.
    whole = keep is _AS_ASKED and layer.role in (Role.ATTENTION, Role.PAIR)
    with context.changed(only_stock=Kernels.OWN if whole else None, applied=call.applied):
        result = call.run_stock()
    # Only now is it clear that an error was attnjit's, and not the job's.
    if counts and keep.reason is not None and keep.warning is not None:
        _rescue.warn(keep.warning, layer.name, keep.reason)
        _ledger.keep(layer.name, keep.reason)
    return result


def serve(layer: Layer, call: Call, refusal: Keep | None) -> Any:
    """`refusal` is the answer to every call, if the layer's source is not what attnjit knows."""
    if layer.role is Role.NETWORK:
        return layer.run(call)
    if torch.compiler.is_compiling():
        keep = _objection(layer, call, refusal)
        result = layer.run(call) if keep is None else keep
        return call.run_stock() if isinstance(result, Keep) else result

    state = context.state
    if state.only_stock is not None:
        return call.run_stock(plain=state.only_stock is Kernels.PLAIN)
    if call.module in state.applied:
        return layer.run(dataclasses.replace(call, applied=state.applied))
    keep = _objection(layer, call, refusal)
    result = _attempt(layer, call) if keep is None else keep
    if isinstance(result, Keep):
        return _run_own(layer, call, result)
    if layer.role is not Role.SAMPLING and not state.in_trial:
        _ledger.entries.replaced[layer.name] += 1
    return result
