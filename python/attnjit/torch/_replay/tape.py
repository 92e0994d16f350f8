"""Records the operators of one call, and which memory each of them reads and writes."""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from attnjit.torch import _nested
from attnjit.torch._launch import are_plain


@dataclasses.dataclass(eq=False, slots=True)
class Buffer:
    """One allocation. The tape follows these, and not tensors, so aliases need no care."""

    nbytes: int
    dtype: torch.dtype
    device: torch.device
    outside: Tensor | None
    """A tensor in it, unless the call itself made it."""


@dataclasses.dataclass(slots=True)
class View:
    buffer: Buffer
    geometry: tuple[Any, ...]
    """The arguments of `as_strided`."""


@dataclasses.dataclass(eq=False, slots=True)
class Step:
    operator: Any
    arguments: tuple[Any, ...]
    """With a View for each tensor, as in `options`."""
    options: dict[str, Any]
    reads: list[Buffer]
    writes: list[Buffer]
    """Those that it makes, and those that it changes."""
    results: list[View]
    to_host: bool
    """Whether it gives a Python value, on which the later steps may depend unseen."""


@dataclasses.dataclass
class Tape:
    steps: list[Step]
    inputs: list[Buffer]
    output: Any
    """With a View for each tensor."""
    objection: str | None
    """Why the steps cannot stand for the call."""

    def fixed_tensors(self) -> list[Tensor]:
        """The weights, and all else that the call read and neither made nor had as an input."""
        buffers = dict.fromkeys(buffer for step in self.steps for buffer in step.reads)
        return [b.outside for b in buffers if b.outside is not None and b not in self.inputs]


def geometry(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def new_step(operator: Any, arguments: Sequence[View | None], like: Buffer, *shape: int) -> Step:
    """A step whose result is a new dense tensor."""
    dense = torch.empty(shape, dtype=like.dtype, device="meta")
    result = View(Buffer(dense.nbytes, like.dtype, like.device, None), geometry(dense))
    reads = [view.buffer for view in arguments if view is not None]
    return Step(operator, tuple(arguments), {}, reads, [result.buffer], [result], False)


@functools.cache
def _changed_arguments(operator: Any) -> list[tuple[int, str]]:
    arguments = enumerate(operator._schema.arguments)
    return [(i, a.name) for i, a in arguments if a.alias_info is not None and a.alias_info.is_write]


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.objection: str | None = None
        self._buffers: weakref.WeakKeyDictionary[torch.UntypedStorage, Buffer]
        self._buffers = weakref.WeakKeyDictionary()

    def view(self, tensor: Tensor, made_here: bool = False) -> View:
        storage = tensor.untyped_storage()
        buffer = self._buffers.get(storage)
        if buffer is None:
            outside = None if made_here else tensor
            buffer = Buffer(storage.nbytes(), tensor.dtype, tensor.device, outside)
            self._buffers[storage] = buffer
        if buffer.dtype != tensor.dtype:
            self.objection = "it reads the same memory as two dtypes"
        return View(buffer, geometry(tensor))

    def __torch_dispatch__(
        self, operator: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        tensors = _nested.find(Tensor, (arguments, options))
        if not are_plain(*tensors) or any(tensor.layout != torch.strided for tensor in tensors):
            self.objection = "it has sparse tensors, or tensors of a subclass"
        if self.objection is not None or torch.Tag.inplace_view in operator.tags:
            return operator(*arguments, **options)
        result = operator(*arguments, **options)
        outputs, changed = _nested.find(Tensor, result), _changed_arguments(operator)
        storages = [tensor.untyped_storage() for tensor in tensors]
        if outputs and not changed and all(t.untyped_storage() in storages for t in outputs):
            return result  # a view, which the steps that use it describe

        arguments, options = _nested.replace(Tensor, self.view, (arguments, options))
        reads = [view.buffer for view in _nested.find(View, (arguments, options))]
        results = [self.view(tensor, made_here=True) for tensor in outputs]
        targets = [arguments[i] if i < len(arguments) else options.get(n) for i, n in changed]
        writes = [view.buffer for view in _nested.find(View, targets)]
        writes += [view.buffer for view in results if view.buffer not in reads]
        if torch.Tag.nondeterministic_seeded in operator.tags:
            self.objection = f"it may draw random numbers, in {operator}"
        if any(buffer.outside is not None for buffer in writes):
            self.objection = f"it changes a tensor from outside, in {operator}"
        to_host = not outputs and result is not None
        self.steps.append(Step(operator, arguments, options, reads, writes, results, to_host))
        return result


class _HostReads(TorchFunctionMode):
    """Tells the recorder of the ways to a tensor's values that go through no operator."""

    _NAMES = frozenset(("tolist", "numpy", "__array__", "__dlpack__", "__format__", "__repr__"))

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if (name := getattr(function, "__name__", "")) in self._NAMES:
            reads = [self._recorder.view(arguments[0]).buffer]
            self._recorder.steps.append(Step(f"Tensor.{name}", (), {}, reads, [], [], True))
        return function(*arguments, **(options or {}))


def record(function: Callable[..., Any], inputs: Sequence[Tensor]) -> tuple[Any, Tape]:
    """Calls the function. Each input must have its memory to itself."""
    recorder = _Recorder()
    buffers = [recorder.view(tensor).buffer for tensor in inputs]
    # With autograd out of the way, the mode sees whole operators such as `linear`, which then pick
    # the same kernels as they do unwatched.
    with torch.inference_mode(), recorder, _HostReads(recorder):
        result = function(*inputs)
    output = _nested.replace(Tensor, recorder.view, result)
    return result, Tape(recorder.steps, buffers, output, recorder.objection)
