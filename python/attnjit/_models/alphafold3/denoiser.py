"""Diffusion. The sampler and all around the transformers stay the model's own code."""

from collections.abc import Callable
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
from alphafold3.model.network import diffusion_head
from jax import Array

from attnjit import _models
from attnjit._models.alphafold3 import probes, stacks
from attnjit._models.alphafold3.hoisting import hoisted
from attnjit._models.alphafold3.layers import Weights
from attnjit.jax._patching import Call, Keep, Override, Replacement

_NETWORK = "alphafold3.model.network"


def _run(stack: Callable[..., Array], call: Call, *arrays: Any) -> Array:
    out = stack(Weights(call.weights), call.scope.rpartition("/")[2], *arrays)
    # The model's own stack draws keys that it never uses, and the sampler's noise follows them.
    hk.experimental.layer_stack(1, name="attnjit")(lambda x: x)(0)
    return out


def _token_transformer(call: Call) -> Array:
    if call.options["pair_cond"] is None or call.options.get("extra_pair_bias") is not None:
        raise Keep("its bias is not made from the pair conditioning alone")
    arrays = (call.options[name] for name in ("act", "mask", "single_cond", "pair_cond"))
    return _run(stacks.token_transformer, call, *arrays)


_ATOMS = "queries_act", "queries_to_keys", "keys_mask", "queries_single_cond", "pair_cond"


def _atom_transformer(call: Call) -> Array:
    # The keys' conditioning must be their atoms' own, and the windows AlphaFold3's. Both are data,
    # which a probe replaces by its own.
    if objection := _models.source_objection(f"{_NETWORK}.atom_cross_attention"):
        raise Keep(objection)
    if (model := getattr(call.module.global_config, "model", "alphafold3")) != "alphafold3":
        raise Keep(f"its windows are those of {model}")
    if (window := call.options["pair_cond"].shape[1:3]) != (stacks.QUERIES, stacks.KEYS):
        raise Keep(f"its windows have {window[0]} queries and {window[1]} keys")
    arrays = (call.options[name] for name in _ATOMS)
    return _run(stacks.atom_transformer, call, *arrays)


@jax.custom_batching.custom_vmap
def _shared(noise_level: Array) -> Array:
    """Under `vmap`, the first sample's, so that the conditioning is computed once for all."""
    return noise_level


_shared.def_vmap(lambda size, is_mapped, levels: (levels[0] if is_mapped[0] else levels, False))


def _sample(
    stock: Callable[..., Any], denoising_step: Any, batch: Any, *args: Any, **kwargs: Any
) -> Any:
    """Computes what no step changes before the sampler's loop, with the model's own code."""
    is_usual = isinstance(getattr(denoising_step, "func", None), diffusion_head.DiffusionHead)
    if hk.running_init() or not is_usual:
        return stock(denoising_step, batch, *args, **kwargs)

    def with_key(key: Array, positions: Array, noise_level: Array) -> Array:
        with hk.with_rng(key):
            return denoising_step(positions, noise_level)

    atoms = batch.predicted_structure_info.atom_mask.shape
    examples = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in ((*atoms, 3), ()))
    rest = hoisted(with_key, hk.eval_shape(hk.next_rng_key), *examples)
    has_one_schedule = _models.source_objection(diffusion_head.__name__) is None

    def step(positions: Array, noise_level: Array) -> Array:
        level = _shared(noise_level) if has_one_schedule else noise_level
        return rest(hk.next_rng_key(), positions, level)

    return stock(step, batch, *args, **kwargs)


def _stack(part: str, name: str, function: Any, *sources: str, **how: Any) -> Replacement:
    module = f"{_NETWORK}.diffusion_transformer"
    sources = module, *sources, *probes.SHARED_SOURCES
    return Replacement(part, f"{module}:{name}.__call__", function, sources=sources, **how)


REPLACEMENTS = (
    _stack(
        "diffusion",
        "Transformer",
        _token_transformer,
        probe=probes.token_transformer,
        contains=("attention", "atom attention", "pair bias"),
    ),
    _stack(
        "atom attention",
        "CrossAttTransformer",
        _atom_transformer,
        "alphafold3.model.features",
        "alphafold3.model.atom_layout.atom_layout",
        probe=probes.atom_transformer,
        compared=probes.real_atoms,
    ),
    Override(  # around the above, since it comes later
        f"{_NETWORK}.diffusion_transformer:CrossAttTransformer.__call__",
        probes.with_gathers_as_trees,
        part="atom attention",
    ),
    Override(f"{_NETWORK}.diffusion_head:sample", _sample, part="diffusion"),
)
