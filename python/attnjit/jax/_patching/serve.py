"""Decides, as a model is traced, who serves each call of a replaced method."""

import dataclasses
from typing import Any

import haiku as hk
import jax
from haiku._src import module as haiku_module

from attnjit import _ledger, _report
from attnjit._library import Error, Precision
from attnjit.jax import _calls, _gpus
from attnjit.jax._patching import alone, recognition, verify
from attnjit.jax._patching.replacement import Call, Keep, Replacement


@dataclasses.dataclass(frozen=True)
class Settings:
    model: str
    precision: Precision | None
    verify: bool
    keep: frozenset[str]


def _note_gpus(settings: Settings, gpus: _gpus.Gpus) -> None:
    if not _ledger.entries.gpus:
        _ledger.entries.gpus += dict.fromkeys(device.device_kind for device in gpus.devices)
        _report.announce(settings.model)  # again, now that JAX has loaded its toolchain


def _is_default(gpus: _gpus.Gpus) -> bool:
    device = jax.config.jax_default_device or jax.default_backend()
    return getattr(device, "platform", device) == gpus.devices[0].platform


def _attempt(replacement: Replacement, call: Call, settings: Settings) -> Any:
    """Raises unless the result is ours, and every kernel that it needs is loaded."""
    if not settings.keep.isdisjoint((replacement.part, *replacement.contains)):
        raise Keep(_ledger.ASKED)
    if (gpus := _gpus.find()) and _is_default(gpus):
        _note_gpus(settings, gpus)
    elif not _calls.defaults().plain:
        raise Keep("JAX runs it on no GPU")
    if getattr(haiku_module, "interceptor_stack", None):
        raise Keep("hk.intercept_methods is in use")

    shapes = alone.without_data(call)
    outline = _gpus.outside_traces(lambda: alone.trace(shapes))
    result = alone.run_ours(replacement, call, outline.weights)
    if jax.tree.flatten(alone.outline_of(result)) != jax.tree.flatten(outline.result):
        raise Keep("its result has another shape or dtype")
    recognition.check(replacement, shapes, outline)
    if settings.verify:
        verify.take_sample(replacement, call, outline)
    return result


def serve(replacement: Replacement, call: Call, settings: Settings) -> Any:
    if alone.only_stock.get() or hk.running_init():
        return call.run_stock()
    try:
        with _calls.changed_defaults(precision=settings.precision):
            result = _attempt(replacement, call, settings)
    except Exception as error:
        if _gpus.is_device_error(error):
            raise
        reason = str(error) if isinstance(error, Keep) else _gpus.reason_of(error)
        is_foreseen = type(error) is Keep
        topic = error.status if isinstance(error, Error) else f"{replacement.part} {type(error)}"
    else:
        _ledger.entries.replaced[replacement.part] += 1
        return result

    result = call.run_stock()
    # Only now is it clear that an error was attnjit's, and not the job's.
    if not is_foreseen:
        message = f"attnjit falls back to the model's own {replacement.part}: {reason}"
        _ledger.warn_once(topic, message)
    _ledger.keep(replacement.part, reason)
    return result
