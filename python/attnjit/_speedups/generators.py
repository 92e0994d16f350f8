"""Moves NumPy's and PyTorch's global generators on without computing what they would have drawn.

Each `skip_` function gives a context in which the generator is back where it was.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

Rewound = Callable[[], contextlib.AbstractContextManager[None]]

# PyTorch's is a Mersenne Twister as NumPy's is, which has the quicker way to step it.
_WORDS = 624
_TORCH_STATE = np.dtype(
    [("seed", "u8"), ("left", "i4"), ("seeded", "i4"), ("next", "u8"), ("words", "u8", _WORDS)]
)


@contextlib.contextmanager
def numpy_at(state: Any) -> Iterator[None]:
    generator = np.random.get_bit_generator()
    present, generator.state = generator.state, state
    try:
        yield
    finally:
        generator.state = present


@contextlib.contextmanager
def torch_at(state: torch.Tensor) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(state)
        yield


def skip_numpy(words: int) -> Rewound:
    generator = np.random.get_bit_generator()
    rewound = functools.partial(numpy_at, generator.state)
    generator.random_raw(words, output=False)
    return rewound


@functools.cache
def _twister() -> Any:
    return np.random.MT19937(0)


def skip_torch(words: int) -> Rewound:
    state, twister = torch.get_rng_state(), _twister()
    rewound = functools.partial(torch_at, state.clone())
    (fields,) = state.numpy()[: _TORCH_STATE.itemsize].view(_TORCH_STATE)
    place = {"key": fields["words"].astype(np.uint32), "pos": _WORDS + 1 - int(fields["left"])}
    twister.state = {"bit_generator": "MT19937", "state": place}
    twister.random_raw(words, output=False)
    place = twister.state["state"]
    fields["words"], fields["next"] = place["key"], place["pos"]
    fields["left"] = _WORDS + 1 - place["pos"]
    torch.set_rng_state(state)
    return rewound
