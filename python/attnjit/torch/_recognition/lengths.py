"""Tells when a probe at one length stands for a call at another."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from torch import Tensor

from attnjit.torch import _nested, _plain, _rescue
from attnjit.torch._generators import Generators
from attnjit.torch._patching import context, structure
from attnjit.torch._patching.context import Kernels, Objection
from attnjit.torch._patching.replacement import Call, Replacement, Role
from attnjit.torch._recognition import hollow, probes
from attnjit.torch._recognition.fingerprint import Fingerprint, State
from attnjit.torch._recognition.trace import Trace

LONG_ENOUGH = 8  # a probe of fewer tokens does not stand for one of more
_SHORT_LENGTHS = 197, 181, 167, 149  # each has a second piece in the models' chunks of 128


def _with_shapes(call: Call, shapes: Sequence[Sequence[int]]) -> Call:
    remaining = iter(shapes)
    options = _nested.replace(Tensor, lambda real: hollow.like(real, next(remaining)), call.options)
    return dataclasses.replace(call, options=options)


def _shapes(call: Call) -> list[Sequence[int]]:
    return [tensor.shape for tensor in _nested.find(Tensor, call.options)]


def shortened(replacement: Replacement, call: Call) -> Call | None:
    """The same call at a length that is quick to probe, unless its own is."""
    own, short = _shapes(call), probes.shapes_with(_SHORT_LENGTHS, replacement, call)
    sizes = [tuple(map(min, *both)) for both in zip(own, short, strict=True)]
    return None if sizes == own else _with_shapes(call, sizes)


def _form(replacement: Replacement, call: Call) -> Hashable:
    """What the shapes say but for their lengths: the dtypes, and which lengths are equal."""
    numbers: dict[int, int] = {}
    form = []
    for name, tensor in probes.named_tensors(call.options):
        has_channels = replacement.role is not Role.ATTENTION and not probes.is_mask(name, tensor)
        lengths = tensor.shape[:-1] if has_channels else tensor.shape
        pattern = [(min(n, LONG_ENOUGH), numbers.setdefault(n, len(numbers))) for n in lengths]
        form.append((tensor.dtype, *pattern, *tensor.shape[len(lengths) :]))
    return tuple(form)


def _as_one_line(
    trace: Trace, objections: list[Objection], replacement: Any, call: Call, objection: Objection
) -> Any:
    """OpenFold's trimul in place splits the length in halves, so it has a trace for each length.

    It gets a verdict of its own, which spares the rest of its block a probe at each length.
    """
    if replacement.part != "trimul" or not call.options.get("inplace_safe") or trace.is_muted:
        return call.run_stock(plain=True)
    objections.append(objection)
    trace.is_muted = True
    result = call.run_stock(plain=True)
    trace.is_muted = False
    trace.note(replacement.target, [[*call.module.parameters()], call.options], result)
    return result


def _trace(call: Call, run: Callable[[Call], Any], objections: list[Objection]) -> str:
    call = _with_shapes(call, _shapes(call))
    tensors = probes.named_tensors(call.options)
    trace = Trace(
        call.module.parameters(),
        data=[tensor for name, tensor in tensors if not probes.is_mask(name, tensor)],
        masks=[tensor for name, tensor in tensors if probes.is_mask(name, tensor)],
    )
    inner = functools.partial(_as_one_line, trace, objections)
    with context.changed(only_stock=Kernels.PLAIN, on_inner_call=inner), trace:
        result = run(call)
    return trace.digest(result)


def program_of(replacement: Replacement, call: Call, mark: Fingerprint) -> Hashable:
    """Equal for two calls if the layer does the same in both but for lengths. None if unsure."""
    twin = probes.twin_of(call.module, replacement.switches, lambda _, weight: weight)
    call, device = dataclasses.replace(call, module=twin), call.tensors[0].device
    state, start = State(structure.modules_of(twin)), Generators(device)
    objections: list[Objection] = []
    traces = []
    try:
        traces.append(_trace(call, functools.partial(Call.run_stock, plain=True), objections))
        if replacement.owner is not None:  # a user's mapping may ask for the length too
            with _plain.forced():
                traces.append(_trace(call, replacement.run, objections))
    except Exception as error:  # if anything is wrong, a probe will say what
        _rescue.pass_on_interruption(error)
        traces = []
    finally:
        is_pure = state.is_current() and mark.code.is_current() and start.are_as(Generators(device))
        if not is_pure:
            mark.code.restore()
            start.restore()
    if not (traces and is_pure) or any(objection() for objection in objections):
        return None
    return _form(replacement, call), *traces
