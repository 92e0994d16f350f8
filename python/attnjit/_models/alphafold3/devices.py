"""Lets AlphaFold3's own code run on devices that are not NVIDIA's.

On ROCm it and tokamax call float() on a name such as gfx942. The checks run its layers on the CPU.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend import backend

from attnjit.jax._patching import Override


class _Architecture(str):
    """Is still its name to JAX, and as a number the compute capability of NVIDIA's Pascal.

    AlphaFold3 accepts that GPU with no further flags, and tokamax gives it XLA's own operations.
    """

    def __float__(self) -> float:
        return 6.0


def _attribute(stock: Callable[..., Any], device: Any, name: str) -> Any:
    value = stock(device, name)
    is_amd = name == "compute_capability" and value.startswith("gfx")
    return _Architecture(value) if is_amd else value


def _without_triton(stock: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    """For the layers that are kept: tokamax refuses the default, and cuDNN, on such a GPU."""
    if isinstance(getattr(jax.local_devices()[0], "compute_capability", None), _Architecture):
        model.global_config.flash_attention_implementation = "xla"
    return stock(model, *args, **kwargs)


def _gated_linear_unit(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """tokamax comes to the same choice, but logs a traceback for each kernel that it tries."""
    if "NVIDIA" not in backend.get_default_device().device_kind:
        kwargs.setdefault("implementation", "xla")
    return stock(*args, **kwargs)


OVERRIDES = (
    Override("jax:Device.__getattr__", _attribute),
    Override("alphafold3.model.model:Model.__call__", _without_triton),
    Override("tokamax:gated_linear_unit", _gated_linear_unit, optional=True),
)
