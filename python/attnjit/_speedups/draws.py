"""Puts off drawing a weight until something needs it, which a checkpoint's weights never do.

Boltz and Protenix spend most of their start on SciPy's truncated normals. Here a weight only notes
the state of NumPy's generator, which then moves on as if it had drawn. Every PyTorch call is
watched. One that overwrites the whole weight cancels its draw. Any other that could read it, and
the end of the watch, makes the draw from the noted state. So nothing can tell the difference.
"""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode

Initialiser = Callable[..., None]

_WORDS_PER_SAMPLE = 2  # SciPy transforms one uniform double, which is two of the generator's words

# Calls that read no element. Some make a view, which is watched too as it has the same storage.
_BLIND = frozenset(
    {
        *(
            getattr(Tensor, name).__get__
            for name in "data device dtype grad grad_fn is_leaf is_meta ndim shape".split()
        ),
        Tensor.requires_grad.__get__,
        Tensor.requires_grad.__set__,
        Tensor.data.__set__,
        Tensor.__hash__,
        Tensor.detach,
        Tensor.dim,
        Tensor.is_complex,
        Tensor.is_floating_point,
        Tensor.numel,
        Tensor.requires_grad_,
        Tensor.size,
        torch._has_compatible_shallow_copy_type,
    }
)
_OVERWRITING = frozenset({Tensor.copy_, Tensor.fill_, Tensor.zero_})


@dataclasses.dataclass(frozen=True)
class _Draw:
    storage: StorageWeakRef
    """Weak, since a weight that has been moved or thrown away needs no draw."""
    shape: torch.Size
    dtype: torch.dtype
    scale: float
    state: Any


@contextlib.contextmanager
def _restoring_generator() -> Iterator[Any]:
    generator = np.random.get_bit_generator()
    state = generator.state
    try:
        yield generator
    finally:
        generator.state = state


def _key(tensor: Tensor) -> int | None:
    """Equal for tensors that share their memory."""
    try:
        return tensor.untyped_storage()._cdata
    except RuntimeError:  # it has none, as a sparse one
        return None


def _is_whole(tensor: Tensor) -> bool:
    """Whether it is all of its storage, in order."""
    return tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()


def _tensors(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)
        elif isinstance(value, dict):
            yield from _tensors(value.values())


class DeferredDraws(TorchFunctionMode):
    """While `watching`, `initialise` stands in for a model's `trunc_normal_init_`."""

    def __init__(self, initialiser: Initialiser) -> None:
        super().__init__()
        self.initialiser = initialiser
        self._pending: dict[int | None, _Draw] = {}
        self._thread: int | None = None  # PyTorch shows a mode the calls of one thread

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self._thread = threading.get_ident()
        try:
            with self:
                yield
        except (KeyboardInterrupt, SystemExit):
            self._pending.clear()
            raise
        finally:
            self._thread = None
            for key in list(self._pending):
                self._draw(key)

    def initialise(self, weights: Tensor, scale: float = 1.0, fan: str = "fan_in") -> None:
        if not (
            self._thread == threading.get_ident()
            and fan == "fan_in"
            and type(weights) is torch.nn.Parameter
            and weights.dim() == 2
            and weights.numel() > 0
            and not weights.is_meta
            and _is_whole(weights)
        ):
            return self.initialiser(weights, scale, fan)
        generator = np.random.get_bit_generator()
        storage = StorageWeakRef(weights.untyped_storage())
        draw = _Draw(storage, weights.shape, weights.dtype, scale, generator.state)
        generator.random_raw(weights.numel() * _WORDS_PER_SAMPLE, output=False)
        self._pending[storage.cdata] = draw

    def _draw(self, key: int | None) -> None:
        if (draw := self._pending.pop(key, None)) is None:
            return
        if (storage := torch.UntypedStorage._new_with_weak_ptr(draw.storage.cdata)) is None:
            return
        weights = torch.empty(0, dtype=draw.dtype, device=storage.device)
        with _restoring_generator() as generator:
            generator.state = draw.state
            self.initialiser(weights.set_(storage).view(draw.shape), draw.scale)

    def __torch_function__(
        self, function: Any, _: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        if not self._pending or function in _BLIND:
            return function(*arguments, **options)
        if function in _OVERWRITING and _key(arguments[0]) in self._pending:
            return self._overwrite(function, arguments, options)
        if function is Tensor.to and _key(arguments[0]) in self._pending:
            return self._move(arguments[0], lambda: function(*arguments, **options))
        self._draw_all_in(arguments, options)
        return function(*arguments, **options)

    def _draw_all_in(self, *values: Any) -> None:
        for tensor in _tensors(values):
            self._draw(_key(tensor))

    def _overwrite(self, function: Any, arguments: Any, options: Any) -> Any:
        target, *sources = arguments
        self._draw_all_in(sources, options, [] if _is_whole(target) else target)
        result = function(*arguments, **options)
        self._pending.pop(_key(target), None)
        return result

    def _move(self, weights: Tensor, move: Callable[[], Tensor]) -> Tensor:
        """An exact copy, as on another device, inherits the draw."""
        moved, draw = move(), self._pending[_key(weights)]
        if _key(moved) == _key(weights):
            return moved
        if _is_whole(weights) and _is_whole(moved) and moved.dtype == draw.dtype:
            storage = StorageWeakRef(moved.untyped_storage())
            self._pending[storage.cdata] = dataclasses.replace(draw, storage=storage)
            return moved
        self._draw(_key(weights))
        return move()


def can_defer(initialiser: Initialiser) -> bool:
    """Tries it on a small weight, since SciPy and PyTorch promise none of what this relies on."""

    def outcome(initialise: Initialiser, watch: contextlib.AbstractContextManager[None]) -> object:
        weights = torch.nn.Parameter(torch.zeros(19, 37, device="cpu"))
        with _restoring_generator() as generator:
            with watch:
                initialise(weights, 2.0)
            return weights.tolist(), generator.random_raw(4).tolist()

    deferred = DeferredDraws(initialiser)
    stock = outcome(initialiser, contextlib.nullcontext())
    return outcome(deferred.initialise, deferred.watching()) == stock
