"""The diffusion module's two kinds of transformer, each as one call of attnjit.

Packing and the biases are equations of their own, so that `hoisting` can take them out of a loop.
"""

import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from attnjit._models.alphafold3.layers import Weights
from attnjit.jax import ops

QUERIES, KEYS = 32, 128  # of a window of atoms

_STACK = "__layer_stack_with_per_layer/"
_SHARE_OF_MEMORY = 1 / 3  # for the tokens' biases. The two pair tensors take two thirds as much.
_EPS = 1e-5

Arrays = dict[str, Any]


def _blocks(w: Weights, depth: int, norms: dict[str, str]) -> Arrays:
    """The weights of stacks that are nested so deep, with one leading dimension for all blocks.

    `norms` has the prefix of each AdaLN, by attnjit's name for it.
    """

    def vector(name: str) -> Array:
        return jax.lax.collapse(jax.lax.collapse(w[name], depth), 0, depth)

    def matrix(name: str) -> Array:
        weights = jax.lax.collapse(w[f"{name}/weights"], 0, depth)
        return jax.lax.collapse(weights, 2).swapaxes(1, 2)

    swish, up = jnp.split(matrix("ffw_transition1"), 2, axis=1)
    blocks = {
        "q_weight": matrix("q_projection"),
        "q_bias": vector("q_projection/bias"),
        "k_weight": matrix("k_projection"),
        "v_weight": matrix("v_projection"),
        "g_weight": matrix("gating_query"),
        "o_weight": matrix("transition2"),
        "swish_weight": swish,
        "up_weight": up,
        "down_weight": matrix("ffw_transition2"),
    }
    for ours, prefix in (("attention", ""), ("transition", "ffw_")):
        blocks[f"{ours}_gate_weight"] = matrix(f"{prefix}adaptive_zero_cond")
        blocks[f"{ours}_gate_bias"] = vector(f"{prefix}adaptive_zero_cond/bias")
    for ours, prefix in (norms | {"transition": "ffw_"}).items():
        blocks[f"{ours}_norm_weight"] = vector(f"{prefix}single_cond_layer_norm/scale")
        blocks[f"{ours}_scale_weight"] = matrix(f"{prefix}single_cond_scale")
        blocks[f"{ours}_scale_bias"] = vector(f"{prefix}single_cond_scale/bias")
        blocks[f"{ours}_shift_weight"] = matrix(f"{prefix}single_cond_bias")
    return blocks


def _differentiable(
    fast: Callable[..., Array], plain: Callable[..., Array], packed: Arrays, sources: Arrays
) -> Array:
    """`fast(**packed)`, with the derivatives of `plain(**sources)`. A packed tensor has none."""

    @jax.custom_jvp
    def either(packed: Arrays, sources: Arrays) -> Array:
        return fast(**packed)

    @either.defjvp
    def _(primals: Any, tangents: Any) -> Any:
        return jax.jvp(jax.checkpoint(lambda given: plain(**given)), primals[1:], tangents[1:])

    return either(packed, sources)


def _device_bytes() -> float:
    """What XLA may use of the GPU's own memory."""
    memory = jax.local_devices()[0].memory_stats() or {}
    # With unified memory the fraction is above 1, and the limit takes in some of the host's.
    fraction = os.getenv("XLA_CLIENT_MEM_FRACTION") or os.getenv("XLA_PYTHON_CLIENT_MEM_FRACTION")
    return memory.get("bytes_limit", float("inf")) / max(float(fraction or 1), 1)


def token_transformer(w: Weights, name: str, x: Array, mask: Array, s: Array, z: Array) -> Array:
    """`name` is the module's, with which its layers' names begin."""
    blocks = _blocks(w.under(2 * _STACK + name), 2, {"attention": ""})
    projection = w[f"{_STACK}pair_logits_projection/weights"]
    groups, _, _, heads = projection.shape
    weight = jax.lax.collapse(jnp.moveaxis(projection, 1, -1), 0, 2)
    pair = {"z": z[None], "weight": weight * w["pair_input_layer_norm/scale"]}
    scalars = {"heads": heads, "hidden": blocks["up_weight"].shape[1]}
    inputs = {
        "x": x[None, None].astype(jnp.float32),
        "conditioning": s[None, None].astype(jnp.float32),
        "mask": mask[None] > 0,
    }

    def plain(pair: Arrays, **given: Array) -> Array:
        return ops.diffusion_transformer(bias=ops.pair_bias(**pair)[:, :, None], **given, **scalars)

    def at_once(**given: Any) -> Array:
        return ops.diffusion_transformer(**given, **scalars)

    def in_groups(x: Array, z: Array, weight: Array, packed: Any, **given: Array) -> Array:
        def group(x: Array, own: Any) -> tuple[Array, None]:
            bias = ops.pair_bias(z=z, weight=own[0], packed_bias=True)
            return at_once(x=x, packed=own[1], packed_bias=bias, **given), None

        grouped = jax.tree.map(lambda a: a.reshape(groups, -1, *a.shape[1:]), (weight, packed))
        return jax.lax.scan(group, x, grouped)[0]

    fixed_blocks, fixed_pair = jax.lax.stop_gradient((blocks, pair))
    packed = inputs | {"packed": ops.pack_diffusion_transformer(**fixed_blocks, **scalars)}
    fast: Callable[..., Array]
    if 4 * len(weight) * heads * len(x) ** 2 <= _SHARE_OF_MEMORY * _device_bytes():
        fast, biases = at_once, {"packed_bias": ops.pair_bias(**fixed_pair, packed_bias=True)}
    else:
        fast, biases = in_groups, pair
    out = _differentiable(fast, plain, packed | biases, inputs | blocks | {"pair": pair})
    return out[0, 0].astype(x.dtype)


def _windows(atom_of_key: Array, is_atom: Array, bias: Array) -> Arrays:
    """A window's keys are a run of atoms, which padding fills up in a job of under 128.

    The model hides that from no real query, and its keys and values are zero in every block.
    attnjit has such keys before the first atom, so each window is turned until an atom ends it.
    """
    last = jnp.where(is_atom, jnp.arange(KEYS), 0).max(axis=-1, keepdims=True)
    order = (jnp.arange(KEYS) + last + 1) % KEYS
    first_keys = jnp.take_along_axis(atom_of_key, last, axis=-1)[:, 0] - (KEYS - 1)
    return {
        "bias": jnp.take_along_axis(bias, order[None, :, None, None], axis=-1)[:, None],
        "first_keys": first_keys[None].astype(jnp.int32),
    }


def atom_transformer(
    w: Weights, name: str, x: Array, to_keys: Any, keys_mask: Array, s: Array, z: Array
) -> Array:
    """The arrays begin with the windows, and `to_keys` is the model's `GatherInfo`."""
    blocks = _blocks(w.under(_STACK + name), 1, {"attention": "q", "key": "k"})
    projection = w["pair_logits_projection/weights"]
    scalars = {
        "heads": projection.shape[-1],
        "hidden": blocks["up_weight"].shape[1],
        "key_norm": 1,
        "channels": x.shape[-1],
        "conditioning_channels": s.shape[-1],
    }
    pairs = z.astype(jnp.float32)
    pairs = jax.nn.standardize(pairs, variance=pairs.var(-1, keepdims=True), epsilon=_EPS)
    bias = jnp.einsum("wqkc,clh->lwhqk", pairs * w["pair_input_layer_norm/scale"], projection)
    inputs = _windows(to_keys.gather_idxs, keys_mask > 0, bias)
    inputs["x"], conditioning = (
        array.reshape(1, 1, -1, array.shape[-1]).astype(jnp.float32) for array in (x, s)
    )

    def run(**given: Any) -> Array:
        return ops.atom_transformer(**given, **scalars)

    fixed_blocks, fixed_conditioning = jax.lax.stop_gradient((blocks, conditioning))
    packed = {"packed": ops.pack_atom_transformer(**fixed_blocks, **scalars)}
    packed["modulation"] = ops.atom_conditioning(
        conditioning=fixed_conditioning, **packed, **scalars
    )
    sources = inputs | blocks | {"conditioning": conditioning}
    return _differentiable(run, run, inputs | packed, sources).reshape(x.shape).astype(x.dtype)
