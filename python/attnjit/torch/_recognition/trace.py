"""The operators that a layer's own code calls at a given length, with the length left open.

The code runs on hollow tensors, so it takes every branch that it would take, and computes nothing.
Two calls with one trace run one program, and a probe of either stands for both.
"""

import dataclasses
import enum
import hashlib
import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from attnjit.torch import _nested
from attnjit.torch._recognition import hollow

_QUESTIONS_NAMES = """
    dtype device ndim is_cuda requires_grad layout _version dim ndimension len element_size
    get_device result_type is_floating_point is_inference
"""
_QUESTIONS = frozenset(_QUESTIONS_NAMES.split())
_SPELT_OUT = frozenset((type(None), type(...), bool, int, str, torch.dtype))
_DIVISIONS = frozenset(("div", "idiv", "truediv", "itruediv"))


class Untraceable(Exception):
    """The layer does something that may differ between lengths, and that a trace would not show."""


class _Size(int):
    """One that the code has read from a tensor. A trace has its origin in place of its value.

    Any arithmetic but a product gives a plain number, whose value then ties the trace to a length.
    """

    origin: str

    @classmethod
    def of(cls, value: int, origin: str) -> "_Size":
        size = cls(value)
        size.origin = origin
        return size

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        return _Size.of(int(self) * int(other), f"{self.origin}*{getattr(other, 'origin', other)}")

    __rmul__ = __mul__


class _Content(enum.Enum):
    MASK = enum.auto()
    """Made of masks and constants alone."""
    COUNT = enum.auto()
    """A sum of such, which tells the length as well as a size does."""
    WEIGHT = enum.auto()
    DATA = enum.auto()


def _is_mean(name: str, operands: list[Any]) -> bool:
    """Whether a count only becomes a divisor. `operands` has a `_Content` for each tensor."""
    first, *others = operands
    if name in _DIVISIONS:
        return first is _Content.DATA
    are_small = all(
        x is _Content.COUNT or (type(x) in (int, float) and 0 <= x <= 1) for x in others
    )
    return name in ("add", "iadd", "clamp") and first is _Content.COUNT and are_small


@dataclasses.dataclass
class _Loop:
    """Over the pieces of one dimension, as in chunked attention."""

    size: int
    width: int
    start: int = 0
    """Of the present piece."""
    body: int | None = None
    """The line at which the second piece began. The first may differ, as by an allocation."""

    @property
    def left_over(self) -> int:
        return max(self.size - self.start - self.width, 0)


class Trace(TorchFunctionMode):
    """Has a line for each operator. A loop's third and later pieces must repeat its second's."""

    def __init__(self, weights: Iterable[Tensor], data: list[Tensor], masks: list[Tensor]) -> None:
        super().__init__()
        self._lines: list[str] = []
        self._line = 0  # the next one's number
        self._loop: _Loop | None = None
        self._lengths = {size for tensor in data for size in tensor.shape[:-1] if size > 1}
        self._tensors: dict[int, tuple[Tensor, str, _Content, int]] = {}  # by id, with their lines
        self._failure: str | None = None
        self.is_muted = False
        """While set, operators leave no line."""
        given = (weights, _Content.WEIGHT), (data, _Content.DATA), (masks, _Content.MASK)
        for tensors, content in given:
            for tensor in tensors:
                self._tensors[id(tensor)] = tensor, f"given{len(self._tensors)}", content, -1

    def _fail(self, reason: str) -> Untraceable:
        self._failure = reason  # the model's code may catch the exception
        return Untraceable(reason)

    def _known(self, tensor: Tensor) -> tuple[Tensor, str, _Content, int]:
        if id(tensor) not in self._tensors:
            raise self._fail("a tensor from elsewhere")
        return self._tensors[id(tensor)]

    def _text(self, value: Any) -> str:
        kind = type(value)
        if kind in _SPELT_OUT:
            return str(value)
        if kind is _Size:
            return str(value.origin)
        if isinstance(value, Tensor):
            return self._known(value)[1]
        if isinstance(value, list | tuple):
            return f"[{','.join(map(self._text, value))}]"
        if isinstance(value, dict):
            return self._text(list(value.items()))
        if type(value) is float and value in self._lengths:
            return f"length{sorted(self._lengths).index(int(value))}"
        if not isinstance(value, float | torch.device):
            raise self._fail(f"a {type(value).__name__}")
        return value.type if isinstance(value, torch.device) else repr(value)

    def _add(self, line: str) -> None:
        if self._line == len(self._lines):
            self._lines.append(line)
        elif self._lines[self._line] != line:
            raise self._fail("pieces that differ")
        self._line += 1

    def note(self, what: str, given: Any, result: Any, content: _Content = _Content.DATA) -> None:
        """Adds the line of one call."""
        line, results = self._line, _nested.find(Tensor, result)
        self._add(f"{what}{self._text(given)}{[tensor.dtype for tensor in results]}")
        for place, tensor in enumerate(results):
            self._tensors[id(tensor)] = tensor, f"{line}.{place}", content, line

    def _end_loop(self) -> None:
        if self._line != len(self._lines):
            raise self._fail("pieces that differ")
        if self._loop and self._loop.left_over:
            self._add(f"{self._loop.left_over} left over")
        self._loop = None

    def _is_piece(self, size: int, start: int, stop: int) -> bool:
        """Whether that range begins a loop, or is the present or the next piece of one."""
        loop = self._loop
        if loop and size == loop.size and stop == min(start + loop.width, size):
            if start == loop.start + loop.width:
                if self._line != len(self._lines):
                    raise self._fail("pieces that differ")
                loop.start, loop.body = start, self._line if loop.body is None else loop.body
                self._line = body = loop.body
                self._tensors = {key: own for key, own in self._tensors.items() if own[3] < body}
            if start == loop.start:
                return True
        if start == 0:
            self._end_loop()
            self._loop = _Loop(size, width=stop)
        return start == 0

    def _range(self, tensor: Tensor, dimension: int, given: slice) -> str:
        """A constant bound means something else at each length, and so stands beside the size."""
        size = tensor.shape[dimension]
        start, stop, step = given.indices(size)
        if step == 1 and start == 0 and stop in (1, size):
            return "all" if stop == size else "first"
        is_weight = self._known(tensor)[2] is _Content.WEIGHT
        may_be_length = not is_weight and dimension < tensor.ndim - 1
        if step == 1 and may_be_length and self._is_piece(size, start, stop):
            assert self._loop is not None
            return f"piece of {self._loop.width}"
        return f"{start}:{stop}:{step} of {size}"

    def _index(self, tensor: Tensor, key: Any) -> list[Any]:
        items = list(key) if isinstance(key, tuple) else [key]
        if any(isinstance(item, Tensor | list | bool) for item in items):
            raise self._fail("an index that is a tensor")
        dimension = 0
        skipped = tensor.ndim - sum(item is not None and item is not ... for item in items)
        for place, item in enumerate(items):
            if isinstance(item, slice):
                items[place] = self._range(tensor, dimension, item)
            dimension += skipped if item is ... else item is not None
        return items

    def _content(self, name: str, arguments: Any, options: Any) -> _Content:
        if name in hollow.FACTORIES:
            return _Content.MASK
        if name in hollow.VIEWS or (name in hollow.CASTS and name != "bool"):
            return self._known(arguments[0])[2]
        operands = []
        named = [value for key, value in options.items() if key != "out"]
        for leaf in _nested.leaves((*arguments, *named)):
            if isinstance(leaf, Tensor):
                operands.append(self._known(leaf)[2])
            elif name in hollow.ELEMENTWISE and type(leaf) in (int, float, _Size):
                is_length = type(leaf) is _Size or (type(leaf) is float and leaf in self._lengths)
                operands.append(_Content.COUNT if is_length else leaf)
        if _Content.COUNT in operands:
            has_maximum = name == "clamp" and (len(arguments) > 2 or options.get("max") is not None)
            if has_maximum or not _is_mean(name, operands):
                raise self._fail("a count that is more than a divisor")
            return _Content.DATA if name in _DIVISIONS else _Content.COUNT
        for content in _Content.DATA, _Content.WEIGHT:
            if content in operands:
                return content
        return _Content.COUNT if name in hollow.REDUCTIONS else _Content.MASK

    def _sizes(self, name: str, tensor: Tensor, *given: int, dim: int | None = None) -> Any:
        """Answers `shape`, `size` or `numel`."""
        own = self._known(tensor)[1]
        sizes = [_Size.of(size, f"{own}[{place}]") for place, size in enumerate(tensor.shape)]
        if name == "numel":
            return math.prod(sizes)
        dim = given[0] if given else dim
        return torch.Size(sizes) if dim is None else sizes[dim]

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        full_name, options = getattr(function, "__name__", ""), options or {}
        if full_name == "__get__":
            full_name = getattr(function.__self__, "__name__", "")
        name = full_name.strip("_")
        if name in _QUESTIONS or full_name in _QUESTIONS:
            return function(*arguments, **options)
        if name in ("shape", "size", "numel"):
            if self.is_muted:
                return function(*arguments, **options)
            return self._sizes(name, *arguments, **options)
        if name not in hollow.OPERATORS:
            if _nested.find(Tensor, (arguments, options)):
                raise self._fail(name)
            return function(*arguments, **options)  # a tensor that it makes is from elsewhere
        if self.is_muted:
            return hollow.run(function, full_name, arguments, options)

        given = [*arguments, options] if options else [*arguments]
        if name in ("getitem", "setitem"):
            given[1] = self._index(arguments[0], arguments[1])
        content = self._content(name, arguments, options)
        try:
            result = hollow.run(function, full_name, arguments, options)
        except Exception:
            self._failure = name  # a real operator may not have raised it
            raise
        if name == "split":
            dimension = arguments[2] if len(arguments) > 2 else options.get("dim", 0)
            given.append([piece.shape[dimension] for piece in result])
        if hollow.written_by(full_name, arguments, options) is None:
            self.note(full_name, given, result, content)
        else:
            self.note(full_name, given, None)
            _, own, _, line = self._known(result)
            self._tensors[id(result)] = result, own, content, line
        return result

    def digest(self, result: Any) -> str:
        """Once the code has returned this result."""
        if self._failure:
            raise Untraceable(self._failure)
        self._end_loop()
        self.note("return", result, None)
        return hashlib.sha256("\n".join(self._lines).encode()).hexdigest()
