"""Saves Lightning from copying a network back to the host when its predictions are done.

Only for a command that never looks at that network again.
"""

import contextlib
import functools
from typing import Any


def drop_weights_after_prediction() -> None:
    import torch
    from pytorch_lightning.strategies import SingleDeviceStrategy

    own = SingleDeviceStrategy.teardown

    @functools.wraps(own)
    def teardown(strategy: Any) -> None:
        with contextlib.suppress(Exception):  # Lightning then copies what is left
            if strategy.lightning_module.trainer.state.fn == "predict":
                for parameter in strategy.lightning_module.parameters():
                    parameter.data = torch.empty(0, dtype=parameter.dtype)
        own(strategy)

    SingleDeviceStrategy.teardown = teardown
