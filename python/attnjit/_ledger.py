"""What the patches have done in this process: which layers ran on attnjit, and which did not."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True)
class Check:
    """One layer beside the model's own. `error` is relative, and passes up to `bound`."""

    layer: str
    error: float
    bound: float
    seconds: float
    stock_seconds: float


replaced: dict[str, None] = {}  # a set that keeps its order
kept: dict[str, str] = {}  # each layer's first reason
checks: list[Check] = []


def snapshot() -> dict[str, Any]:
    rows = [dataclasses.asdict(check) for check in checks]
    return {"replaced": list(replaced), "kept": dict(kept), "checks": rows}
