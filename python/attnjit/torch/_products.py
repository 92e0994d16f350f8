"""Decides whether a call's plain products are the library's or PyTorch's BLAS's.

The two round differently, so the choice is made once, before the first result, and stored for the
model of GPU and a range of lengths. The usual way gives way only to a clear win.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from attnjit import _library, _runtime
from attnjit._library import DeviceStruct, ProductStruct
from attnjit.torch import _measure, _rescue

MakeCall = Callable[[bool], Callable[[], Any]]
"""Gives the call with or without the BLAS, on outputs that nobody reads."""

_NAME = "plain products"
_WORDS = {True: "blas", False: "attnjit"}
_SMALLEST_TIMED = 128 * 200**3  # below it no way is slow enough to lose by the margin
_SHORTEST_SECONDS = 5e-4  # a shorter call shows the host's speed, and not the kernels'

_choices: dict[tuple[int, str], bool] = {}
_runtime.on_configure.append(_choices.clear)


def size_of(products: Sequence[ProductStruct]) -> int:
    return sum(p.matrices * p.m * p.n * p.k for p in products)


def _end_of_range(length: int) -> int:
    """As for tuned tiles: 256, 384, 512, 768 and so on."""
    power = 1 << (length - 1).bit_length()
    return power // 4 * 3 if length <= power // 4 * 3 else power


def _key(operation: str, products: Sequence[ProductStruct], usual: bool) -> str:
    p = products[0]
    sizes = sum(product.matrices for product in products), p.m, p.n, p.k
    blas = torch.backends.cuda.preferred_blas_library()
    return (
        f"{operation} {p.dtype.code}:{p.dtype.bits} {[_end_of_range(size) for size in sizes]} "
        f"usually {_WORDS[usual]}, attnjit {_library.version()}, torch {torch.__version__}, {blas}"
    )


def _is_timeable(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return not torch.cuda.is_current_stream_capturing()


def _rival_wins(make_call: MakeCall, usual: bool, device: torch.device) -> bool | None:
    """None if the times do not tell."""
    incumbent, rival = (functools.partial(make_call, way) for way in (usual, not usual))
    seconds = _measure.best_time(incumbent, device, _SHORTEST_SECONDS)
    if seconds < _SHORTEST_SECONDS:
        return False
    if _measure.best_time(rival, device) >= _measure.clear_win(seconds):
        return False
    return _measure.loses_every_time(incumbent, rival, seconds, device) or None


def _decide(
    key: str, usual: bool, make_call: MakeCall, device: torch.device, dlpack: DeviceStruct
) -> bool:
    def stored() -> bool | None:
        word = _runtime.find_value(dlpack, _NAME, key)
        return word == _WORDS[True] if word in _WORDS.values() else None

    if (blas := stored()) is not None:
        return blas
    if not _runtime.tunes() or not _is_timeable(device):
        return usual
    try:
        rival_wins = _rival_wins(make_call, usual, device)
    except RuntimeError as error:  # such as a lack of memory, or a kernel that cannot be had
        _rescue.reason_for(error)  # raises an error of the device
        rival_wins = None
    if (blas := stored()) is not None:  # another process has been quicker
        return blas
    if rival_wins is None:
        return usual
    _runtime.put_value(dlpack, _NAME, key, _WORDS[usual != rival_wins])
    return usual != rival_wins


def blas_serves(
    operation: str,
    products: Sequence[ProductStruct],
    usual: bool,
    make_call: MakeCall,
    device: torch.device,
    dlpack: DeviceStruct,
) -> bool:
    """The answer stays the same while the runtime does, so that no job's bits change midway."""
    if size_of(products) < _SMALLEST_TIMED:
        return usual
    key = _key(operation, products, usual)
    place = dlpack.device_id, key
    if place not in _choices:
        _choices.setdefault(place, _decide(key, usual, make_call, device, dlpack))
    return _choices[place]
