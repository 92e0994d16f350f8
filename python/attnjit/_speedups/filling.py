"""Fills a network from its checkpoint without copying 2 GB into new pages.

Only for a command that never uses or changes the checkpoint afterwards.
"""

import functools
from collections.abc import Mapping
from typing import Any


def _adopt(network: Any, weights: Mapping[str, Any]) -> None:
    """Gives each parameter the memory of the tensor that it is about to be a copy of."""
    for name, parameter in network.named_parameters():
        saved: Any = weights.get(name)
        if type(saved) is not type(parameter.data) or not saved.is_contiguous():
            continue
        if all(getattr(saved, it) == getattr(parameter, it) for it in ("shape", "dtype", "device")):
            parameter.data = saved


def fill_without_copies() -> None:
    import torch

    own = torch.nn.Module.load_state_dict

    @functools.wraps(own)
    def load_state_dict(network: Any, state_dict: Any, *arguments: Any, **options: Any) -> Any:
        _adopt(network, state_dict)
        # It still checks the names, and copies the rest. A tensor's copy onto itself does nothing.
        return own(network, state_dict, *arguments, **options)

    torch.nn.Module.load_state_dict = load_state_dict
