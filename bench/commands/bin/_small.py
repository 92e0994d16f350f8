"""With BENCH_SMALL, shortens the stacks whose depth a command line has no option for."""

import functools
import os
from typing import Any

_BLOCKS = 2  # SMALL_BLOCKS of bench/models


def shrink_boltz() -> None:
    if os.environ.get("BENCH_SMALL"):
        from boltz import main

        main.PairformerArgsV2 = functools.partial(main.PairformerArgsV2, num_blocks=_BLOCKS)
        main.MSAModuleArgs = functools.partial(main.MSAModuleArgs, msa_blocks=_BLOCKS)


def shrink_protenix() -> None:
    if os.environ.get("BENCH_SMALL"):
        from configs import configs_base, configs_model_type

        _shrink(configs_base.configs)
        _shrink(configs_model_type.model_configs)


def _shrink(config: dict[str, Any]) -> None:
    for name, value in config.items():
        if name == "n_blocks" and isinstance(value, int):
            config[name] = min(value, _BLOCKS)
        elif isinstance(value, dict):
            _shrink(value)
