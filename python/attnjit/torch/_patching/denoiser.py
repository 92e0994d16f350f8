"""How a model's folder describes its denoiser, and the other calls that one step's suggests."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from torch import Tensor

from attnjit.torch._diffusion.inputs import Inputs
from attnjit.torch._diffusion.weights import Weights
from attnjit.torch._patching.replacement import Call, Options
from attnjit.torch._patching.structure import Submodules

_MIDDLE_LEVEL = 0.25  # over sigma_data. The models' schedules go from 160 to 4e-4


def first_sample(tensor: Tensor) -> Tensor:
    """Of `[..., samples, atoms or tokens, channels]`."""
    return tensor[..., :1, :, :]


@dataclasses.dataclass(frozen=True)
class Denoiser:
    sampler: str
    forward: str
    """The two methods, as `package.module.Class.method`."""
    reads: tuple[str, ...]
    """The other modules whose code the fused step stands in for, or that run between steps."""
    skips: Submodules
    """The submodules that are never called."""
    find: Callable[[Call], Any]
    """Gives the denoiser of a call of the sampler."""
    weights: Callable[[Any], Weights]
    inputs: Callable[[Any, Options], Inputs]
    coordinates: str
    level: str
    """The names of two arguments."""
    noise_level: Callable[[Options], Tensor]
    """Gives the one of all samples, with no dimensions."""
    samples: str | None = None
    """The argument that counts them, if any."""
    without_cache: Options = dataclasses.field(default_factory=dict)
    """Arguments with which the model's own step stores nothing for later ones."""
    result: Callable[[Any, Tensor, Tensor], Any] | None = None
    """Makes that of `forward` from the module, the coordinates and the transformer's output."""

    @property
    def varying(self) -> tuple[str | None, ...]:
        """The arguments that differ between calls."""
        return self.coordinates, self.level, self.samples, *self.without_cache

    def midway(self, call: Call, sigma_data: float | None) -> Call:
        """The call at a noise level from the middle of a rollout.

        With no `sigma_data`, the sampler has scaled the coordinates, and gives a logarithm.
        """
        x, level = call.options[self.coordinates], math.log(_MIDDLE_LEVEL) / 4
        if sigma_data is not None:
            x, level = x * (sigma_data / x.std()), _MIDDLE_LEVEL * sigma_data
        given = call.options[self.level]
        changed = {self.coordinates: x, self.level: given.new_full((), level).expand_as(given)}
        return dataclasses.replace(call, options=call.options | changed)

    def of_one_sample(self, call: Call) -> Call | None:
        """None if it has only one, or if a batch shares their dimension."""
        x, level = call.options[self.coordinates], call.options[self.level]
        if x.shape[-3] == 1 or (self.samples and call.options.get(self.samples) != x.shape[-3]):
            return None
        changed: Options = {self.samples: 1} if self.samples else {}
        changed |= {self.coordinates: first_sample(x)}
        changed |= {self.level: level[..., :1] if level.ndim else level}
        return dataclasses.replace(call, options=call.options | changed)
