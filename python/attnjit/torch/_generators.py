"""The states of the random generators that a model may draw from."""

import random
import sys

import torch


class Generators:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._numpy = sys.modules.get("numpy.random")
        self._python = random.getstate()
        self._arrays = self._numpy.get_state() if self._numpy else None
        self._host = torch.get_rng_state()
        self._gpu = torch.cuda.get_rng_state(device) if device.type == "cuda" else None

    def restore(self) -> None:
        random.setstate(self._python)
        if self._numpy:
            self._numpy.set_state(self._arrays)
        torch.set_rng_state(self._host)
        if self._gpu is not None:
            torch.cuda.set_rng_state(self._gpu, self._device)

    def _plain(self) -> object:
        arrays = self._arrays and (self._arrays[1].tobytes(), *self._arrays[2:])
        return self._python, arrays, None if self._gpu is None else self._gpu.tolist()

    def are_as(self, other: "Generators") -> bool:
        return self._plain() == other._plain() and torch.equal(self._host, other._host)
