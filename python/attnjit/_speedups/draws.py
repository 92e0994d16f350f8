"""Puts off drawing a weight until something needs it, which a checkpoint's weights never do.

The models spend most of their start on SciPy's truncated normals and on PyTorch's default for a
linear layer. Here a weight only notes the generator's state, and the generator moves on as if it
had drawn. Every PyTorch call is watched. One that overwrites the whole weight cancels its draw. Any
other that could read it, and the end of the watch, makes the draw from the noted state. So nothing
can tell the difference.
"""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode

from attnjit._speedups import generators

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
    fill: Callable[[Tensor], object]
    rewound: generators.Rewound


def _key(tensor: Tensor) -> int | None:
    """Equal for tensors that share their memory."""
    try:
        return tensor.untyped_storage()._cdata
    except RuntimeError:  # it has none, as a sparse one
        return None


def _is_whole(tensor: Tensor) -> bool:
    """Whether it is all of its storage, in order."""
    return tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()


def _is_matrix(weights: Tensor) -> bool:
    """Whether it is a layer's weight, whose draw could be made again."""
    is_parameter = type(weights) is torch.nn.Parameter and not weights.is_meta
    return is_parameter and weights.dim() == 2 and weights.numel() > 0 and _is_whole(weights)


def _is_default_draw(function: Any, options: dict[str, Any]) -> bool:
    """That of `Linear`, which takes one word of PyTorch's generator for each float32."""
    if function is not torch.nn.init.kaiming_uniform_ or options.get("generator") is not None:
        return False
    weights = options.get("tensor")
    is_usual = (options.get("mode"), options.get("nonlinearity")) == ("fan_in", "leaky_relu")
    if weights is None or not is_usual or not _is_matrix(weights):
        return False
    return bool(weights.is_cpu and weights.dtype == torch.float32)


def _tensors(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)
        elif isinstance(value, dict):
            yield from _tensors(value.values())


def _draw_on_host(slope: float, weights: Tensor) -> None:
    """The weights may have moved to a GPU, whose generator is another."""
    drawn = torch.empty_like(weights, device="cpu")
    weights.copy_(torch.nn.init.kaiming_uniform_(drawn, slope))


class DeferredDraws(TorchFunctionMode):
    """While `watching`, `initialise` stands in for a model's `trunc_normal_init_`, if given."""

    def __init__(self, initialiser: Initialiser | None) -> None:
        super().__init__()
        self.initialiser: Any = initialiser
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
        except Exception:
            # The job's own error is the one to see, as when the GPU that a draw needs is full.
            with contextlib.suppress(Exception):
                self._finish()
            self._pending.clear()
            raise
        finally:
            self._finish()

    def _finish(self) -> None:
        self._thread = None
        for key in list(self._pending):
            self._draw(key)

    def initialise(self, weights: Tensor, scale: float = 1.0, fan: str = "fan_in") -> None:
        with torch._C.DisableTorchFunction():  # or these questions would count as reads
            if self._thread == threading.get_ident() and fan == "fan_in" and _is_matrix(weights):
                rewound = generators.skip_numpy(weights.numel() * _WORDS_PER_SAMPLE)
                return self._put_off(weights, lambda later: self.initialiser(later, scale), rewound)
        self.initialiser(weights, scale, fan)

    def _put_off(
        self, weights: Tensor, fill: Callable[[Tensor], object], rewound: generators.Rewound
    ) -> None:
        storage = StorageWeakRef(weights.untyped_storage())
        self._pending[storage.cdata] = _Draw(storage, weights.shape, weights.dtype, fill, rewound)

    def _draw(self, key: int | None) -> None:
        if (draw := self._pending.pop(key, None)) is None:
            return
        if (storage := torch.UntypedStorage._new_with_weak_ptr(draw.storage.cdata)) is None:
            return
        weights = torch.empty(0, dtype=draw.dtype, device=storage.device)
        with draw.rewound():
            draw.fill(weights.set_(storage).view(draw.shape))

    def __torch_function__(
        self, function: Any, _: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        if _is_default_draw(function, options):
            weights, slope = options["tensor"], options["a"]
            rewound = generators.skip_torch(weights.numel())
            self._put_off(weights, functools.partial(_draw_on_host, slope), rewound)
            return weights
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


def can_defer(initialiser: Initialiser | None) -> bool:
    """Tries it on small weights, since SciPy and PyTorch promise none of what this relies on."""

    def outcome(initialise: Any, watch: contextlib.AbstractContextManager[None]) -> object:
        numpy_state = np.random.get_bit_generator().state
        with generators.numpy_at(numpy_state), generators.torch_at(torch.get_rng_state()):
            with watch:
                layers = [torch.nn.Linear(37, 19, device="cpu") for _ in range(2)]
                if initialiser is not None:
                    initialise(layers[0].weight, 2.0)
            following = np.random.random(2).tolist(), torch.rand(2, device="cpu").tolist()
            return [layer.weight.tolist() for layer in layers], following

    deferred = DeferredDraws(initialiser)
    stock = outcome(initialiser, contextlib.nullcontext())
    return outcome(deferred.initialise, deferred.watching()) == stock
