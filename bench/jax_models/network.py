"""AlphaFold3 as its command line builds it, with its features and random weights.

`chemistry.use` must come before this module's import.
"""

import math
from pathlib import Path
from typing import Any

import haiku as hk
import jax
import numpy as np
from alphafold3.common import folding_input
from alphafold3.constants import chemical_components
from alphafold3.data import featurisation
from alphafold3.model import model, params
from alphafold3.model.components import utils

Arrays = dict[str, Any]

# For the matrices that the model starts at zero: those that end or gate a branch, or recycle.
# At full size they make the trunk chaotic, and any rounding then changes its result entirely.
_BRANCH_GAIN = 0.25


def configuration(attention: str = "triton", fp32: bool = False, small: bool = False) -> Any:
    config = model.Model.Config()
    config.global_config.flash_attention_implementation = attention
    config.return_embeddings = True
    if fp32:
        config.global_config.bfloat16 = "none"
    if small:
        shrink(config)
    return config


def shrink(config: Any) -> None:
    """Leaves few blocks, recycles, rows and steps, and every width as it is."""
    config.num_recycles = 1
    trunk, diffusion = config.evoformer, config.heads.diffusion
    trunk.num_msa = 8
    trunk.pairformer.num_layer = trunk.msa_stack.num_layer = 2
    trunk.template.template_stack.num_layer = config.heads.confidence.pairformer.num_layer = 1
    diffusion.transformer.num_blocks, diffusion.transformer.super_block_size = 4, 2
    diffusion.eval.steps, diffusion.eval.num_samples = 4, 2


def transformed(config: Any) -> Any:
    return hk.transform(lambda batch: model.Model(config)(batch))


def features(job: Path, bucket: int) -> Arrays:
    fold_input = folding_input.Input.from_json(job.read_text(), job)
    batch, *_ = featurisation.featurise_input(fold_input, chemical_components.Ccd(), [bucket])
    return utils.remove_invalidly_typed_feats(batch)


def random_weights(function: Any, *arguments: Any) -> dict[str, Arrays]:
    """For a function of Haiku's modules, weights under which every layer counts.

    Matrices keep their input's variance. Norms' scales are near 1, and biases near 0.
    """
    deviations = {}

    def note(create: Any, shape: Any, dtype: Any, init: Any, context: Any) -> Any:
        module, name = context.full_name.split("/")[-2:]
        if name in ("weights", "output_w") and len(shape) > 1:
            inputs = shape[-1] if getattr(context.module, "transpose_weights", False) else shape[0]
            inputs = math.prod(shape[:2]) if name == "output_w" else inputs
            gain = _BRANCH_GAIN if isinstance(init, hk.initializers.Constant) else 1.0
            deviations[module, name, tuple(shape)] = gain * inputs**-0.5
        return create(shape, dtype, init)

    def noting(*arguments: Any) -> Any:
        with hk.custom_creator(note):
            return function(*arguments)

    generator = np.random.default_rng(0)

    def draw(scope: str, name: str, like: Any) -> Any:
        # A stack's weights have more dimensions than those that its layers ask for.
        ends = (like.shape[first:] for first in range(like.ndim))
        keys = [(scope.split("/")[-1], name, shape) for shape in ends]
        deviation = next((deviations[key] for key in keys if key in deviations), 0.1)
        values = generator.standard_normal(like.shape, np.float32) * np.float32(deviation)
        return (values + (name == "scale")).astype(like.dtype)

    shapes = jax.eval_shape(hk.transform(noting).init, jax.random.PRNGKey(0), *arguments)
    return hk.data_structures.map(draw, shapes)


def write_checkpoint(folder: Path, config: Any, batch: Arrays) -> None:
    weights = random_weights(lambda batch: model.Model(config)(batch), batch)
    weights["__meta__"] = {"__identifier__": np.frombuffer(b"random", np.uint8)}
    folder.mkdir(exist_ok=True)
    with (folder / "random.bin").open("wb") as file:
        for scope, arrays in weights.items():
            file.writelines(params.encode_record(scope, *item) for item in arrays.items())
