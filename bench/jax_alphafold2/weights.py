"""Checkpoints of random weights, in the files that ColabFold and ColabDesign look for."""

import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np

# These end a residual branch. At full size, 48 blocks would bury their input in noise.
_BRANCH_ENDS = "output_w", "output_projection//weights", "transition2//weights"


def _draw(name: str, shape: tuple[int, ...], is_stacked: bool) -> Any:
    values = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, np.float32)
    own = shape[is_stacked:]
    if not name.endswith(("weights", "_w")) or len(own) < 2:
        return values / 10 + np.float32(name.endswith(("scale", "gating_b")))
    inputs = math.prod(own[:-1]) if name.endswith("output_w") else own[0]
    return values / np.float32(math.sqrt(inputs) * (4 if name.endswith(_BRANCH_ENDS) else 1))


def write(path: Path, shapes: dict[str, dict[str, Any]]) -> None:
    """`shapes` is what Haiku's `init` would give."""
    stacks = "evoformer_iteration", "extra_msa_stack", "layer_stack", "template_embedding_iteration"
    arrays = {
        f"{scope}//{name}": _draw(f"{scope}//{name}", like.shape, any(s in scope for s in stacks))
        for scope, own in shapes.items()
        for name, like in own.items()
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **arrays)
