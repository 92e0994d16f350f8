"""The verdict on each call of a layer of unknown source. A pass is a value in the cache."""

import contextlib
import hashlib
import json
import sys
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from attnjit import _library, _runtime
from attnjit.torch import _attention, _launch, _rescue
from attnjit.torch._patching import trials
from attnjit.torch._patching.replacement import Call, Keep, Replacement, Role
from attnjit.torch._precision import asked_dtype, float32_precision
from attnjit.torch._recognition import Differs, fingerprint, lengths, probes
from attnjit.torch._recognition.fingerprint import Fingerprint

_ARGUMENTS = type(None), bool, int, float, str

_verdicts: dict[Hashable, Keep | None] = {}
_passed: dict[str, set[float]] = {}  # by key, with the constants that the layer has used


def forget() -> None:
    fingerprint.forget()
    _verdicts.clear()
    _passed.clear()


def _described(name: str, value: Any) -> Hashable:
    if isinstance(value, Tensor):
        return value.dtype, value.shape
    if isinstance(value, list | tuple):
        return tuple(_described(name, item) for item in value)
    if not isinstance(value, _ARGUMENTS):
        raise Differs(f"its argument {name} is a {type(value).__name__}, which no probe can vary")
    return value


def _without_tensors(call: Call) -> list[Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        return value.is_floating_point() if isinstance(value, Tensor) else repr(value)

    return [(name, plain(value)) for name, value in call.options.items()]


def _key(*facts: Any) -> str:
    versions = _library.version(), str(torch.__version__), sys.version_info[:2]
    return hashlib.sha256(repr((versions, facts)).encode()).hexdigest()


def _find(call: Call, key: str) -> set[float] | None:
    if key not in _passed:
        with contextlib.suppress(_library.Error, ValueError, TypeError):  # which are all a miss
            stored = _runtime.find_value(_launch.device_of(call.tensors[0]), _name(key), key)
            _passed[key] = set(json.loads(stored or ""))
    return _passed.get(key)


def _store(call: Call, key: str, constants: set[float]) -> None:
    _passed[key] = constants
    with contextlib.suppress(_library.Error):
        value = json.dumps(sorted(constants))
        _runtime.put_value(_launch.device_of(call.tensors[0]), _name(key), key, value)


def _name(key: str) -> str:
    """`run --remote` shares the values whose names the job has used."""
    return f"verdict-{key[:16]}"


def _probe(replacement: Replacement, call: Call, mark: Fingerprint) -> Keep | None:
    shapes = probes.small_shapes(replacement, call)
    if replacement.role is Role.ATTENTION:
        shapes = [tuple(min(size, lengths.LONG_ENOUGH) for size in shape) for shape in shapes]
    small = _key(replacement.target, mark.digest, _without_tensors(call), shapes)
    if (constants := _find(call, small)) is None:
        if isinstance(outcome := probes.exactly(replacement, call, mark), Keep):
            return outcome
        _store(call, small, constants := outcome)
    return probes.at_full_size(replacement, call, mark, constants)


def _examine(
    replacement: Replacement, call: Call, mark: Fingerprint, setting: Hashable, arguments: Hashable
) -> Keep | None:
    """A pass is stored for these very shapes, and for all at which the layer does the same."""
    keys, calls = [_key(setting, arguments)], [call]
    if _find(call, keys[0]) is not None:
        return None
    with trials.unnoticed(call.tensors[0].device), torch.no_grad():
        if program := lengths.program_of(replacement, call, mark):
            keys.append(_key(setting, _without_tensors(call), program))
            if _find(call, keys[1]) is not None:
                return None
            short = lengths.shortened(replacement, call)
            if short and lengths.program_of(replacement, short, mark) == program:
                calls.insert(0, short)
        try:
            keep = _probe(replacement, calls[0], mark)
        except _library.Error as error:  # a cache may have kernels for the job's length alone
            if error.status != "not_cached" or len(calls) == 1:
                raise
            keep = _probe(replacement, call, mark)
    for key in keys if keep is None else ():
        _store(call, key, set())
    return keep


def _verdict(replacement: Replacement, call: Call) -> Keep | None:
    tensors = call.tensors
    if not tensors or not _attention.on_gpu(tensors[0]):
        return Keep("it is not on a GPU")
    if torch.is_grad_enabled() and _attention.needs_gradient(*tensors, *call.module.parameters()):
        return Keep("it needs gradients")  # a probe compares none
    if not _launch.are_plain(*tensors):
        return Keep("it has tensors of a subclass")
    mark = call.fingerprint or fingerprint.of(call.module, call.stock, replacement.run)
    call.fingerprint = mark
    arguments = tuple([(name, _described(name, value)) for name, value in call.options.items()])
    numbers = asked_dtype(tensors[0]), call.precision, float32_precision()
    setting = replacement.target, mark.digest, numbers
    if (place := (setting, arguments, tensors[0].device)) in _verdicts:
        return _verdicts[place]
    if tensors[0].is_cuda and torch.cuda.is_current_stream_capturing():
        return Keep("it cannot be checked while a graph is captured")
    try:
        verdict = _examine(replacement, call, mark, setting, arguments)
    except Differs as error:
        verdict = Keep(str(error), warning=f"differs {replacement.part}")
    except _library.Error as error:
        verdict = Keep(_rescue.reason_for(error), warning=_rescue.topic_of(error))
    except Exception as error:  # the model's own code may refuse a probe in any way
        verdict = Keep(f"it cannot be checked: {_rescue.reason_for(error)}", warning="unchecked")
    _verdicts[place] = verdict
    return verdict


def objection(replacement: Replacement, call: Call) -> Keep | None:
    """None if the replacement computes what the model's own method would in this call."""
    try:
        if replacement.role is Role.SAMPLING:  # each rollout is checked as it runs
            fingerprint.refuse_foreign_owner(call.module, call.stock)
            return None
        return _verdict(replacement, call)
    except Differs as error:
        return Keep(str(error))
