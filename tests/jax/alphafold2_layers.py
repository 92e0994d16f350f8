"""AlphaFold2's real modules, with random weights and padded inputs."""

import dataclasses

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from alphafold.model import config, layer_stack, modules, utils

CONFIG = config.model_config("model_3_ptm").model
EVOFORMER = CONFIG.embeddings_and_evoformer.evoformer
ROWS, TOKENS, REAL = 5, 9, 7


@dataclasses.dataclass
class Network:
    forward: object
    inputs: dict

    def __post_init__(self):
        shapes = jax.eval_shape(hk.transform(self.forward).init, jax.random.key(0), **self.inputs)
        random = np.random.default_rng(0)

        def draw(path, like):
            values = random.standard_normal(like.shape, np.float32)
            is_matrix = path[-1].key.endswith(("weights", "_w"))
            return values / 12 if is_matrix else values / 4 + np.float32(path[-1].key == "scale")

        self.params = jax.tree.map_with_path(draw, shapes)

    def apply(self, params, inputs):
        return hk.transform(self.forward).apply(params, jax.random.key(0), **inputs)

    def run(self):
        return jax.jit(lambda *given: self.apply(*given))(self.params, self.inputs)


def padded_inputs(msa_channels=64, pair_channels=64):
    random = np.random.default_rng(1)
    real = (np.arange(TOKENS) < REAL).astype(np.float32)
    return {
        "msa": random.standard_normal((ROWS, TOKENS, msa_channels), np.float32),
        "pair": random.standard_normal((TOKENS, TOKENS, pair_channels), np.float32),
        "msa_mask": real * (random.random((ROWS, TOKENS)) > 0.2),
        "pair_mask": real * real[:, None],
    }


def evoformer(dtype=jnp.float32, remat=False, modules=modules):
    """Two blocks, stacked and cast as the model does it."""

    def forward(msa, pair, msa_mask, pair_mask):
        masks = {"msa": msa_mask.astype(dtype), "pair": pair_mask.astype(dtype)}

        def block(activations):
            module = modules.EvoformerIteration(EVOFORMER, CONFIG.global_config, False)
            return module(activations, masks, is_training=False)

        with utils.bfloat16_context():
            stack = layer_stack.layer_stack(2)(hk.remat(block) if remat else block)
            out = stack({"msa": msa.astype(dtype), "pair": pair.astype(dtype)})
        return {name: (out[name] * masks[name][..., None]).astype(jnp.float32) for name in out}

    return Network(forward, padded_inputs())


def pair_layer(name, settings, modules=modules, dtype=jnp.float32):
    def forward(pair, pair_mask, **_):
        module = getattr(modules, name)(settings, CONFIG.global_config, name="layer")
        with utils.bfloat16_context():
            update = module(pair.astype(dtype), pair_mask.astype(dtype), is_training=False)
        return update * pair_mask[..., None]

    return Network(forward, padded_inputs())
