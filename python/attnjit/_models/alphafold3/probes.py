"""What the numerical checks need to know of AlphaFold3's layers."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import haiku as hk
import jax
import numpy as np
from alphafold3.model import features
from alphafold3.model.atom_layout import atom_layout
from jax import Array

from attnjit.jax._patching import Call

SHARED_SOURCES = "alphafold3.model.components.haiku_modules", "alphafold3.model.components.mapping"

_TOKENS, _ROWS, _PADDING = 13, 7, 2
_SLOTS, _ATOMS = 24, 21  # of a token


def _changed(module: Any, config: str, **fields: Any) -> Any:
    module = copy.copy(module)
    setattr(module, config, dataclasses.replace(getattr(module, config), **fields))
    return module


def without_flash_attention(call: Call) -> Call:
    module = _changed(call.module, "global_config", flash_attention_implementation="xla")
    return dataclasses.replace(call, module=module)


def with_any_key(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The fork's blocks draw keys even where they drop nothing, and a check has none to give."""
    if hk.maybe_get_rng_sequence_state() is not None:
        return stock(*args, **kwargs)
    with hk.with_rng(jax.random.PRNGKey(0)):
        return stock(*args, **kwargs)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Gather(atom_layout.GatherInfo):
    """The model's own is no pytree, so a check would not find the arrays in it."""


def _as_tree(value: Any) -> Any:
    return _Gather(**vars(value)) if type(value) is atom_layout.GatherInfo else value


def with_gathers_as_trees(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return stock(*map(_as_tree, args), **{name: _as_tree(value) for name, value in kwargs.items()})


def _real(array: Array, mask: Array) -> Array:
    return array * mask[..., None].astype(array.dtype)


def real_pairs(call: Call, result: Any) -> Any:
    """A line that has no key gets whatever its softmax makes of that."""
    options = call.options
    if isinstance(result, dict):
        return result | {"pair": _real(result["pair"], options["masks"]["pair"])}
    if isinstance(result, tuple):
        return _real(result[0], options["pair_mask"]), _real(result[1], options["seq_mask"])
    return _real(result, options["pair_mask"])


def real_atoms(call: Call, result: Array) -> Array:
    return _real(result, call.options["queries_mask"])


def _normal(random: np.random.Generator, like: Any, *shape: int) -> Any:
    return random.standard_normal(shape, np.float32).astype(like.dtype)


def _mask(random: np.random.Generator, like: Any, *shape: int) -> Any:
    """With holes, and padding along each dimension."""
    kept = random.random([max(extent - _PADDING, 1) for extent in shape]) > 0.2
    padding = [(0, whole - real) for whole, real in zip(shape, kept.shape, strict=True)]
    return np.pad(kept, padding).astype(like.dtype)


def msa_block(call: Call, random: np.random.Generator, small: bool) -> Call:
    given, masks = call.options["activations"], call.options["masks"]
    rows, tokens = (_ROWS, _TOKENS) if small else masks["msa"].shape
    shapes = {"msa": (rows, tokens), "pair": (tokens, tokens)}
    options = {
        "activations": {n: _normal(random, a, *shapes[n], a.shape[-1]) for n, a in given.items()},
        "masks": {name: _mask(random, mask, *shapes[name]) for name, mask in masks.items()},
    }
    return dataclasses.replace(call, options=call.options | options)


def token_transformer(call: Call, random: np.random.Generator, small: bool) -> Call:
    """Two groups of two blocks show their order. A small probe is narrow too."""
    x, mask, s, z = (call.options[n] for n in ("act", "mask", "single_cond", "pair_cond"))
    tokens, channels = (_TOKENS, 8 * call.module.config.attention.num_head) if small else x.shape
    options = {
        "act": _normal(random, x, tokens, channels),
        "mask": _mask(random, mask, tokens),
        "single_cond": _normal(random, s, tokens, 40 if small else s.shape[-1]),
        "pair_cond": _normal(random, z, tokens, tokens, z.shape[-1]),
    }
    module = _changed(call.module, "config", num_blocks=4, super_block_size=2)
    return dataclasses.replace(call, module=module, options=call.options | options)


def windows_of(atom_counts: list[int], windows: int) -> tuple[Any, Any, Any]:
    """The model's own gather to keys, and its two masks, for tokens with so many atoms."""
    is_atom = np.arange(_SLOTS) < np.array(atom_counts)[:, None]
    tokens, slots = np.indices(is_atom.shape)
    names = np.where(is_atom, slots.astype(str), "").astype(object)
    same = np.full(is_atom.shape, "A", object)
    layout = atom_layout.AtomLayout(names, tokens, same, same, same, same)
    padded = features.PaddingShapes(len(atom_counts), 1, 1, 1, num_atoms=32 * windows)
    to_keys = features.AtomCrossAtt.compute_features(layout, 32, 128, padded).queries_to_keys
    to_keys = jax.tree.map(
        lambda a: a if a.dtype == bool else a.astype(np.int32), _as_tree(to_keys)
    )
    is_real = np.arange(32 * windows).reshape(windows, 32) < sum(atom_counts)
    return to_keys, is_real, atom_layout.convert(to_keys, is_real, layout_axes=(0, 1))


def atom_transformer(call: Call, random: np.random.Generator, small: bool) -> Call:
    x, s, z = (call.options[n] for n in ("queries_act", "queries_single_cond", "pair_cond"))
    windows = 6 if small else len(x)
    to_keys, is_real, is_real_key = windows_of([_ATOMS] * (32 * windows // _SLOTS - 1), windows)
    conditioning = _normal(random, s, windows, *s.shape[1:])
    options = {
        "queries_act": _normal(random, x, windows, *x.shape[1:]),
        "queries_mask": is_real.astype(call.options["queries_mask"].dtype),
        "queries_to_keys": to_keys,
        "keys_mask": is_real_key.astype(call.options["keys_mask"].dtype),
        "queries_single_cond": conditioning,
        "keys_single_cond": atom_layout.convert(to_keys, conditioning, layout_axes=(0, 1)),
        "pair_cond": _normal(random, z, windows, *z.shape[1:]),
    }
    return dataclasses.replace(call, options=call.options | options)
