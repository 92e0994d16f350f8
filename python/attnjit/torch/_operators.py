"""Calls any operation on PyTorch's tensors, knowing only its schema. None has gradients.

A call's `arguments` are its tensors and scalars by name. An output is a tensor to write to, or True
to have an optional one allocated. Its results are the outputs, in the schema's order.
"""

import dataclasses
import itertools
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from attnjit import _schemas
from attnjit._library import Error
from attnjit._runtime import Question, Scalars
from attnjit._schemas import SCHEMAS, Schema, TensorSpec
from attnjit.torch import _attention, _launch, _plain, _rescue

Arguments = Mapping[str, Any]

# An operation in PyTorch's own operators, from its inputs and scalars to its result or results. It
# serves a call with `rescue` once the kernels have failed.
PLAIN: dict[str, Callable[..., Any]] = {}

_NAMED_DTYPES = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp32": torch.float32,
    "uint8": torch.uint8,
    "int32": torch.int32,
}
_ALIGNMENT = 16
_ANY_TARGET = b"gfx942"  # for a question about tensors that are on no GPU


def _results_of(schema: Schema, arguments: Arguments) -> list[TensorSpec]:
    def is_wanted(spec: TensorSpec) -> bool:
        given = arguments.get(spec.name)
        if given is not None and given is not False:
            return True
        return not spec.optional and arguments.get(spec.replaced_by or "") is None

    return [spec for spec in schema.tensors if spec.is_written and is_wanted(spec)]


def _split(schema: Schema, arguments: Arguments) -> tuple[dict[str, Tensor], Scalars]:
    """The tensors that are given, and the scalars. Raises for any other argument."""
    specs = {spec.name: spec for spec in schema.tensors}
    defaults = {scalar.name: scalar.default for scalar in schema.scalars}
    tensors, scalars = {}, []
    for name, value in arguments.items():
        if name not in specs and name not in defaults:
            raise TypeError(f"{schema.name} has no argument named {name!r}")
        if value is None or (name in specs and specs[name].use == "output" and type(value) is bool):
            continue
        if isinstance(value, Tensor) != (name in specs):
            kind = "tensor" if name in specs else "number"
            raise TypeError(f"{name} is a {type(value).__name__}, but must be a {kind}")
        if name in specs:
            tensors[name] = value
        elif defaults[name] != 0 and value == 0:
            raise ValueError(f"{name} is 0; leave it out for {defaults[name]}")
        else:
            scalars.append((name, float(value)))
    if not tensors:
        raise TypeError(f"{schema.name} was given no tensor")
    return tensors, tuple(scalars)


def _has_layout(spec: TensorSpec, tensor: Tensor) -> bool:
    """Whether the library takes its strides."""
    if spec.layout == "dense":
        return tensor.is_contiguous()
    if spec.layout is None or tensor.numel() <= 1:
        return True
    *lines, (columns, step) = zip(tensor.shape, tensor.stride(), strict=True)
    apart = (stride * tensor.itemsize for size, stride in lines if size > 1)
    return (step == 1 or columns == 1) and not any(bytes_ % _ALIGNMENT for bytes_ in apart)


# ---- Questions ----


def _ask(operation: str, arguments: Arguments, precision: str) -> tuple[Question, bytes | None]:
    """The call as `run` would make it, with no memory, and its target if it has no GPU."""
    schema = SCHEMAS[operation]
    tensors, scalars = _split(schema, arguments)
    views = {}
    for spec in schema.tensors:
        if (tensor := tensors.get(spec.name)) is not None:
            views[spec.name] = _launch.describe(spec.name, tensor)
            if not _has_layout(spec, tensor):
                views[spec.name].strides = None
    target = None if _attention.on_gpu(next(iter(tensors.values()))) else _ANY_TARGET
    return Question(operation, views, scalars, precision), target


def refusal(operation: str, arguments: Arguments, precision: str) -> str | None:
    """Why the library would refuse the call, if it would. Reads no data and compiles nothing."""
    try:
        question, target = _ask(operation, arguments, precision)
    except (TypeError, ValueError) as error:
        return str(error)
    return question.refusal(target)


def _constant_size_refusal(operation: str, names: str, *sizes: int) -> str | None:
    return _schemas.size_refusal(operation, tuple(zip(names.split(), sizes, strict=True)))


# This is torch.compiler.assume_constant_result, which would import all of Dynamo.
vars(_constant_size_refusal)["_dynamo_marked_constant"] = True


def size_refusal(operation: str, **sizes: int) -> str | None:
    """Likewise for the sizes that its schema limits. torch.compile can trace this one."""
    fixed = [operator.index(size) for size in sizes.values()]
    return _constant_size_refusal(operation, " ".join(list(sizes)), *fixed)


def output_shape(
    operation: str, name: str, arguments: Arguments, precision: str
) -> tuple[tuple[int, ...], torch.dtype]:
    question, target = _ask(operation, arguments, precision)
    shape = question.output_shape(name, target)
    return tuple(shape.extents[: shape.rank]), _launch.dtype_of(shape.dtype)


# ---- Eager calls ----


@dataclasses.dataclass
class _Prepared:
    """What the calls with one layout share."""

    entry: _launch.Entry
    aligned: list[int]  # the places of the addresses that must be multiples of _ALIGNMENT
    results: list[Any]  # the name of an argument, or what to allocate


def _prepare(operation: str, arguments: Arguments, precision: str) -> _Prepared | None:
    """None if a tensor has to be copied first."""
    schema = SCHEMAS[operation]
    specs = {spec.name: spec for spec in schema.tensors}
    tensors, scalars = _split(schema, arguments)
    name, first = next(iter(tensors.items()))
    if not _attention.on_gpu(first):
        raise ValueError(f"{name} is on {first.device}, but {operation} needs a GPU")
    if not all(_has_layout(specs[name], tensor) for name, tensor in tensors.items()):
        return None
    aligned = [place for place, name in enumerate(tensors) if specs[name].layout]
    results: list[Any] = []
    for spec in _results_of(schema, arguments):
        if spec.name in tensors:
            results.append(spec.name)
            continue
        shape, dtype = output_shape(operation, spec.name, arguments, precision)
        tensors[spec.name] = first.new_empty(shape, dtype=dtype)
        results.append((shape, tensors[spec.name].stride(), dtype))
    return _Prepared(_launch.Entry(operation, tensors, scalars, precision), aligned, results)


def _run_on_copies(operation: str, arguments: Arguments, precision: str) -> list[Tensor]:
    """For tensors whose strides or addresses the library does not take."""
    schema, copied = SCHEMAS[operation], dict(arguments)
    copies: dict[int, Tensor] = {}  # one for a tensor that is both an input and an output
    for spec in schema.tensors:
        tensor = arguments.get(spec.name)
        if not isinstance(tensor, Tensor) or spec.layout is None:
            continue
        if tensor.data_ptr() % _ALIGNMENT or not _has_layout(spec, tensor):
            if id(tensor) not in copies:
                copies[id(tensor)] = tensor.new_empty(tensor.shape).copy_(tensor)
            copied[spec.name] = copies[id(tensor)]
            if not _has_layout(spec, copied[spec.name]):
                reason = refusal(operation, copied, precision)
                raise Error(reason or f"{spec.name} cannot be aligned", "unsupported")
    return _deliver(schema, arguments, run(operation, copied, precision))


def _deliver(schema: Schema, arguments: Arguments, results: Sequence[Tensor]) -> list[Tensor]:
    """Puts the results into the outputs that the caller has supplied."""
    supplied = (arguments.get(spec.name) for spec in _results_of(schema, arguments))
    return [
        own.copy_(result) if isinstance(own, Tensor) and own is not result else result
        for own, result in zip(supplied, results, strict=True)
    ]


def _layout_of(arguments: Arguments) -> tuple[tuple[Hashable, ...], list[int]]:
    """All of the arguments but their tensors' addresses, and those."""
    key: list[Hashable] = [*arguments]
    addresses = []
    for value in arguments.values():
        if isinstance(value, Tensor):
            addresses.append(value.data_ptr())
            key.append((value.shape, value.stride(), value.dtype, value.get_device()))
        else:
            key.append(value)
    return tuple(key), addresses


class Fixed:
    """Inputs and scalars that many calls share, such as a layer's weights. They are described once.

    It must not be used once one of the tensors has other memory or another layout.
    """

    _numbers: ClassVar[dict[Hashable, int]] = {}
    _counter = itertools.count()

    def __init__(self, arguments: Arguments) -> None:
        layout, self.addresses = _layout_of(arguments)
        self.arguments, self.number = (
            arguments,
            self._numbers.setdefault(layout, next(self._counter)),
        )

    def beside(self, **others: Any) -> Arguments:
        """All the arguments of one call."""
        arguments = _PartlyFixed(others, **self.arguments)
        arguments.others, arguments.fixed = others, self
        return arguments


class _PartlyFixed(dict[str, Any]):
    __slots__ = "fixed", "others"
    fixed: Fixed
    others: Arguments

    def is_whole(self) -> bool:
        """Whether nothing has been added."""
        return len(self) == len(self.others) + len(self.fixed.arguments)


def run(operation: str, arguments: Arguments, precision: str) -> list[Tensor]:
    """Launches the kernels, unseen by autograd or any tracer."""
    if type(arguments) is _PartlyFixed and arguments.is_whole():
        (key, addresses), number = _layout_of(arguments.others), arguments.fixed.number
        addresses += arguments.fixed.addresses
    else:
        (key, addresses), number = _layout_of(arguments), None
    layout = operation, precision, number, key
    prepared: _Prepared | None = _launch.layouts.entries.get(layout)
    if prepared is None and (prepared := _prepare(operation, arguments, precision)):
        _launch.layouts.add(layout, prepared)
    if prepared is None or any(addresses[place] % _ALIGNMENT for place in prepared.aligned):
        return _run_on_copies(operation, arguments, precision)
    if not _launch.is_current(prepared.entry.device):
        with torch.cuda.device(prepared.entry.device):
            return run(operation, arguments, precision)
    results = []
    for result in prepared.results:
        if isinstance(result, str):
            results.append(arguments[result])
            torch.autograd.graph.increment_version(results[-1])
        else:
            results.append(_launch.empty(*result))
            addresses.append(results[-1].data_ptr())
    prepared.entry.run(addresses)
    return results


def _run_plain(schema: Schema, arguments: Arguments) -> list[Tensor]:
    outputs = [spec.name for spec in schema.tensors if spec.use == "output"]
    found = PLAIN[schema.name](**{n: v for n, v in arguments.items() if n not in outputs})
    results = [found] if isinstance(found, Tensor) else found
    return _deliver(schema, arguments, [result.contiguous() for result in results])


def call(
    operation: str, arguments: Arguments, precision: str, rescue: bool = False
) -> list[Tensor]:
    """As `run`, but through the dispatcher if autograd, a tracer or a subclass has to see it.

    With `rescue`, such a call falls back to `PLAIN` if its kernels fail.
    """
    if _plain.is_forced():
        return _run_plain(SCHEMAS[operation], arguments)
    if _launch.is_eager() and _launch.are_unwatched(arguments.values()):
        return run(operation, arguments, precision)
    return _dispatch(operation, arguments, precision, rescue)


# ---- The custom operators ----
#
# They take the schema's tensors and scalars in its order. `attnjit::call` allocates the outputs
# with the roles in `results`. `attnjit::call_` writes to given ones: for each role, `places` has
# its index among those, or -1. They are separate arguments, since PyTorch 2.4 cannot compile a call
# that writes to a list.

_MOST_WRITTEN = max(sum(t.is_written for t in schema.tensors) for schema in SCHEMAS.values())
_WRITTEN = tuple(f"written{place}" for place in range(_MOST_WRITTEN))


def _new_output(schema: Schema, spec: TensorSpec, arguments: Arguments, precision: str) -> Tensor:
    """Keeps symbolic sizes symbolic, unless only the library knows the shape."""
    given = {name: value for name, value in arguments.items() if type(value) is not bool}
    tensors = [given[t.name] for t in schema.tensors if given.get(t.name) is not None]
    shape: Sequence[int] | None = schema.infer_shape(spec, given)
    if shape is None:
        shape, dtype = output_shape(schema.name, spec.name, given, precision)
    elif spec.dtype in given:
        dtype = given[spec.dtype].dtype
    else:
        floats = [tensor.dtype for tensor in tensors if tensor.is_floating_point()]
        dtype = _NAMED_DTYPES.get(spec.dtype, floats[0] if floats else torch.float32)
    output: Tensor = tensors[0].new_empty(shape, dtype=dtype)
    return output


def _dispatch(operation: str, arguments: Arguments, precision: str, rescue: bool) -> list[Tensor]:
    schema = SCHEMAS[operation]
    given, named_scalars = _split(schema, arguments)
    if _attention.needs_gradient(*given.values()):
        raise RuntimeError(f"{operation} gives autograd no gradients; call it under no_grad()")
    scalars = [dict(named_scalars).get(scalar.name, scalar.default) for scalar in schema.scalars]
    scalars = [float(value) for value in scalars]
    results = _results_of(schema, arguments)
    names = [spec.name for spec in schema.tensors]
    if all(spec.name not in given for spec in results):
        roles = [names.index(spec.name) for spec in results]
        tensors = [given.get(name) for name in names]
        return list(_call(operation, tensors, roles, scalars, precision, rescue))

    written, places = [], [-1] * len(names)
    for place, spec in enumerate(results):
        own = given.get(spec.name)
        written.append(_new_output(schema, spec, arguments, precision) if own is None else own)
        places[names.index(spec.name)] = place
        if own is not None and spec.in_place_of and given.get(spec.in_place_of) is own:
            places[names.index(spec.in_place_of)] = place
    tensors = [given.get(name) if places[i] < 0 else None for i, name in enumerate(names)]
    unused = [None] * (len(_WRITTEN) - len(written))
    _call_(operation, tensors, *written, *unused, places, scalars, precision, rescue)
    return written


def _by_name(schema: Schema, tensors: Sequence[Any], scalars: Sequence[float]) -> dict[str, Any]:
    specs: list[Any] = [*schema.tensors, *schema.scalars]
    named = zip(specs, (*tensors, *scalars), strict=True)
    return {spec.name: value for spec, value in named if value is not None}


def _run_or_rescue(schema: Schema, arguments: Arguments, precision: str, rescue: bool) -> Any:
    part = schema.name.replace("_", " ") if rescue and schema.name in PLAIN else None
    return _rescue.run(
        part, lambda: run(schema.name, arguments, precision), lambda: _run_plain(schema, arguments)
    )


# Written out, since older PyTorch cannot derive a schema from today's annotations.
_REST = "float[] scalars, str precision, bool rescue"


@torch.library.custom_op(
    "attnjit::call",
    mutates_args=(),
    schema=f"(str operation, Tensor?[] tensors, int[] results, {_REST}) -> Tensor[]",
)
def _call(operation: str, tensors: list[Any], results: list[int], *rest: Any) -> Any:
    schema, (scalars, precision, rescue) = SCHEMAS[operation], rest
    wanted = [True if role in results else tensor for role, tensor in enumerate(tensors)]
    return _run_or_rescue(schema, _by_name(schema, wanted, scalars), precision, rescue)


@_call.register_fake
def _call_fake(operation: str, tensors: list[Any], results: list[int], *rest: Any) -> list[Tensor]:
    schema, (scalars, precision, _) = SCHEMAS[operation], rest
    arguments = _by_name(schema, tensors, scalars)
    return [_new_output(schema, schema.tensors[role], arguments, precision) for role in results]


@torch.library.custom_op(
    "attnjit::call_",
    mutates_args=_WRITTEN,
    schema="(str operation, Tensor?[] tensors, {}, int[] places, {}) -> ()".format(
        ", ".join(f"Tensor({name}!)? {name}" for name in _WRITTEN), _REST
    ),
)
def _call_(operation: str, tensors: list[Any], *rest: Any) -> None:
    schema, (*written, places, scalars, precision, rescue) = SCHEMAS[operation], rest
    merged = [t if place < 0 else written[place] for t, place in zip(tensors, places, strict=True)]
    _run_or_rescue(schema, _by_name(schema, merged, scalars), precision, rescue)
