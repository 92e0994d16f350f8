"""The operations in plain JAX. The arguments are those of the schemas.

Products take their operands in the dtype of the layer's input, as the models' own do.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from attnjit.jax._calls import Array

_MOST_SCORES = 2**27  # that attention holds at a time
_QUERIES, _KEYS = 32, 128  # of a window of atoms


def _wide(x: Array) -> Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def _attend(
    k: Array, v: Array, scale: float, q: Array, bias: Array | None, mask: Array | None
) -> tuple[Array, Array]:
    scores = jnp.matmul(q, k.mT, preferred_element_type=_wide(q).dtype) * scale
    lowest = jnp.finfo(scores.dtype).min
    if bias is not None:
        scores += bias.astype(scores.dtype)
    if mask is not None and mask.dtype == bool:
        scores += jnp.where(mask, 0, lowest)
    elif mask is not None:
        scores += jnp.maximum(mask.astype(scores.dtype), lowest)
    top = jax.lax.stop_gradient(scores.max(-1, keepdims=True, initial=lowest))
    weights = jnp.exp(scores - top)
    total = weights.sum(-1, keepdims=True)
    weights /= jnp.where(total == 0, 1, total)  # as under a bias of -inf for every key
    out = jnp.matmul(weights.astype(v.dtype), v, preferred_element_type=scores.dtype)
    return out, jax.lax.stop_gradient(top + jnp.log(total))[..., 0]


def attention(
    q: Array,
    k: Array,
    v: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    gate: Array | None = None,
    scale: float = 0.0,
) -> tuple[Array, Array]:
    """Gives the log-sum-exp too. Large calls take some queries at a time, also under `grad`."""
    attend = functools.partial(_attend, k, v, scale or max(q.shape[-1], 1) ** -0.5)
    queries = q.shape[-2]
    scores = math.prod(jnp.broadcast_shapes(q.shape[:-2], k.shape[:-2])) * k.shape[-2] * queries
    if not isinstance(scores, int) or scores <= _MOST_SCORES:
        out, lse = attend(q, bias, mask)
    else:

        def attend_one(query: Array) -> tuple[Array, Array]:
            def row(x: Array | None) -> Array | None:
                is_shared = x is None or x.ndim < 2 or x.shape[-2] == 1
                return x if is_shared else jax.lax.dynamic_slice_in_dim(x, query, 1, -2)

            out, lse = attend(row(q), row(bias), row(mask))
            return out[..., 0, :], lse[..., 0]

        at_once = max(1, queries * _MOST_SCORES // scores)
        out, lse = jax.lax.map(jax.checkpoint(attend_one), jnp.arange(queries), batch_size=at_once)
        out, lse = jnp.moveaxis(out, 0, -2), jnp.moveaxis(lse, 0, -1)
    if gate is not None:
        out *= jax.nn.sigmoid(_wide(gate))
    return out.astype(q.dtype), lse.astype(jnp.float32)


def _attention_alone(**arguments: Any) -> Array:
    return attention(**arguments)[0]


def _heads_first(x: Array, heads: int) -> Array:
    return x.reshape(*x.shape[:-1], heads, x.shape[-1] // heads).swapaxes(-2, -3)


def _heads_merged(x: Array) -> Array:
    return jax.lax.collapse(x.swapaxes(-2, -3), x.ndim - 2)


class _Weights:
    """A norm has NAME_weight and NAME_bias, and a matrix NAME_weight and NAME_offset or _bias."""

    def __init__(self, eps: float, **given: Any) -> None:
        self._eps, self.given = eps, given

    def norm(self, x: Array, name: str = "norm") -> Array:
        y = _wide(x)
        if not self.given.get("rms"):
            y -= y.mean(-1, keepdims=True)
        y *= jax.lax.rsqrt(jnp.square(y).mean(-1, keepdims=True) + self._eps)
        y = y * self.given.get(f"{name}_weight", 1) + self.given.get(f"{name}_bias", 0)
        return y.astype(x.dtype)

    def linear(self, x: Array, name: str) -> Array:
        y = x @ self.given[f"{name}_weight"].astype(x.dtype).T
        bias = self.given.get(f"{name}_offset", self.given.get(f"{name}_bias"))
        return y if bias is None else y + bias.astype(x.dtype)

    def gate(self, x: Array, name: str) -> Array:
        return jax.nn.sigmoid(self.linear(x, name))


def _masked(x: Array, mask: Array | None) -> Array:
    return x if mask is None else x * mask[..., None].astype(x.dtype)


def _additive(mask: Array, inf: float) -> Array:
    return inf * (mask.astype(jnp.float32) - 1)


# ---- The trunk ----


def transition(
    x: Array, residual: float, relu: float, mask: Array | None = None, **others: Any
) -> Array:
    w = _Weights(**others)
    y = w.norm(x)
    a = w.linear(y, "a")
    hidden = jax.nn.relu(a) if relu else jax.nn.silu(a) * w.linear(y, "b")
    update = _masked(w.linear(hidden, "out"), mask)
    return x + update if residual else update


def trimul(
    x: Array, residual: float, incoming: float, mask: Array | None = None, **others: Any
) -> Array:
    w = _Weights(**others)
    y = w.norm(x)
    a, b = (_masked(w.linear(y, name) * w.gate(y, f"{name}_gate"), mask) for name in "ab")
    edges = "...kic,...kjc->...ijc" if incoming else "...ikc,...jkc->...ijc"
    sums = jnp.float32 if x.dtype == jnp.float16 else None  # whose range is too small
    mixed = w.norm(jnp.einsum(edges, a, b, preferred_element_type=sums), "out_norm")
    update = w.linear(mixed.astype(x.dtype), "out") * w.gate(y, "gate")
    return x + update if residual else update


def triangle_attention(
    x: Array,
    residual: float,
    ending: float,
    transpose_bias: float,
    inf: float,
    mask: Array | None = None,
    attend: Callable[..., Array] = _attention_alone,
    **others: Any,
) -> Array:
    w = _Weights(**others)
    y = w.norm(x.swapaxes(-2, -3) if ending else x)
    bias = jnp.moveaxis(w.linear(y, "bias"), -1, -3)[..., None, :, :, :]
    heads = bias.shape[-3]
    inputs = {name: _heads_first(w.linear(y, name), heads) for name in ("q", "k", "v", "gate")}
    if mask is not None:
        mask = jnp.broadcast_to(jax.lax.stop_gradient(mask), x.shape[:-1])
        inputs["mask"] = _additive(mask.mT if ending else mask, inf)[..., None, None, :]
    mixed = attend(**inputs, bias=bias.mT if transpose_bias else bias)
    update = w.linear(_heads_merged(mixed), "out")
    update = update.swapaxes(-2, -3) if ending else update
    return x + update if residual else update


def pair_bias(
    z: Array, weight: Array, eps: float, norm_weight: Array = 1.0, norm_bias: Array = 0.0
) -> Array:
    scale, shift = (jnp.atleast_1d(x)[..., None, :] for x in (norm_weight, norm_bias))
    bias = jnp.einsum("bijc,lhc->lbhij", _Weights(eps).norm(_wide(z)), _wide(weight) * scale)
    return bias + (_wide(weight) * shift).sum(-1)[:, None, :, None, None]


def outer_product_mean(
    m: Array,
    count_eps: float,
    mask: Array = 1.0,
    out_bias: Array = 0.0,
    residual: Array | None = None,
    **others: Any,
) -> Array:
    w = _Weights(**others)
    mask = jnp.broadcast_to(mask, m.shape[:-1]).astype(jnp.float32)
    y = _masked(w.norm(_wide(m)), mask)
    outer = jnp.einsum("bsic,bsjd->bijcd", w.linear(y, "a"), w.linear(y, "b"))
    sums, counts = w.linear(jax.lax.collapse(outer, 3), "out"), (mask.mT @ mask)[..., None]
    if count_eps:
        update = (sums + out_bias) / (counts + count_eps)
    else:
        update = sums / jnp.maximum(counts, 1) + out_bias
    return (update if residual is None else residual + update).astype(m.dtype)


def pair_weighted_average(
    m: Array, z: Array, inf: float, residual: float, mask: Array = 1.0, **others: Any
) -> Array:
    w = _Weights(**others)
    scores = w.linear(w.norm(_wide(z), "z_norm"), "z")
    weights = jax.nn.softmax(scores + _additive(jnp.asarray(mask), inf)[..., None], -2)
    y = w.norm(m)
    values = _heads_first(w.linear(y, "v"), scores.shape[-1])
    average = _heads_merged(jnp.einsum("bijh,bshjc->bshic", weights.astype(m.dtype), values))
    update = w.linear(average * w.gate(y, "gate"), "out")
    return m + update if residual else update


def single_block(
    s: Array, z: Array, inf: float, masks_transition: float, mask: Array = 1.0, **others: Any
) -> Array:
    w = _Weights(**others)
    mask = jnp.broadcast_to(mask, s.shape[:-1])
    bias = jnp.moveaxis(w.linear(w.norm(_wide(z), "z_norm"), "z"), -1, 1)
    y = w.norm(s, "attention_norm")
    q, k, v, gate = (_heads_first(w.linear(y, n), bias.shape[1]) for n in ("q", "k", "v", "gate"))
    mixed, _ = attention(q, k, v, bias, _additive(mask, inf)[:, None, None], gate)
    s = s + w.linear(_heads_merged(mixed), "o")
    y = w.norm(s, "transition_norm")
    update = w.linear(jax.nn.silu(w.linear(y, "a")) * w.linear(y, "b"), "down")
    return s + _masked(update, mask if masks_transition else None)


def gemm(a: Array, b: Array, norm: float, relu: float, **others: Any) -> Array:
    rows = _Weights(**others).norm(_wide(a)) if norm else _wide(a)
    y = rows @ _wide(b) + others.get("bias", 0)
    y = jax.nn.relu(y) if relu else y
    if "b_gate" in others:
        y *= jax.nn.silu(rows @ _wide(others["b_gate"]))
    return (y + others.get("residual", 0)).astype(a.dtype)


# ---- Diffusion ----


def _stack(
    x: Array,
    conditioning: Array,
    bias: Array,
    attend: Callable[..., Array],
    eps: float,
    key_norm: float = 0,
    **others: Any,
) -> Array:
    """`attend` takes q, k, v and a block's bias."""

    def run_block(x: Array, block: tuple[dict[str, Array], Array]) -> tuple[Array, None]:
        w = _Weights(eps, **block[0])

        def adaln(x: Array, name: str) -> Array:
            s = w.norm(conditioning, f"{name}_norm")
            return w.gate(s, f"{name}_scale") * w.norm(x) + w.linear(s, f"{name}_shift")

        y = adaln(x, "attention")
        keys = adaln(x if key_norm == 1 else y, "key") if key_norm else y
        mixed = attend(w.linear(y, "q"), w.linear(keys, "k"), w.linear(keys, "v"), block[1])
        x += w.gate(conditioning, "attention_gate") * w.linear(mixed * w.gate(y, "g"), "o")
        y = adaln(x, "transition")
        hidden = jax.nn.silu(w.linear(y, "swish")) * w.linear(y, "up")
        if "second_up_weight" in w.given:
            hidden *= w.linear(y, "second_up")
        return x + w.gate(conditioning, "transition_gate") * w.linear(hidden, "down"), None

    weights = {name: w for name, w in others.items() if name.endswith(("_weight", "_bias"))}
    leading = weights["q_bias"].ndim - 1
    blocks = jax.tree.map(lambda w: w.reshape(-1, *w.shape[leading:]), (weights, bias))
    return jax.lax.scan(run_block, x, blocks)[0]


def diffusion_transformer(heads: float, mask: Array | None = None, **others: Any) -> Array:
    def attend(q: Array, k: Array, v: Array, bias: Array) -> Array:
        q, k, v = (_heads_first(x, int(heads)) for x in (q, k, v))
        kept = None if mask is None else mask[:, None, None, None]
        return _heads_merged(attention(q, k, v, bias, kept)[0])

    return _stack(attend=attend, **others)


def atom_transformer(heads: float, first_keys: Array, **others: Any) -> Array:
    batch, samples, atoms, channels = others["x"].shape
    index = (first_keys[..., None] + jnp.arange(_KEYS)).reshape(batch, 1, -1, 1)
    index = jnp.where(index < 0, atoms, index)

    def windows(x: Array, length: int) -> Array:
        return _heads_first(x.reshape(batch, samples, -1, length, channels), int(heads))

    def attend(q: Array, k: Array, v: Array, bias: Array) -> Array:
        q = windows(jnp.pad(q, ((0, 0), (0, 0), (0, -atoms % _QUERIES), (0, 0))), _QUERIES)
        k, v = (
            windows(jnp.take_along_axis(x, index, 2, mode="fill", fill_value=0), _KEYS)
            for x in (k, v)
        )
        mixed, _ = attention(q, k, v, jnp.maximum(bias, -1e30)[:, None])
        return _heads_merged(mixed).reshape(batch, samples, -1, channels)[:, :, :atoms]

    return _stack(attend=attend, **others)


def token_mean(x: Array, first_atoms: Array, atom_weights: Array, add: Array = 0.0) -> Array:
    atom = jnp.arange(x.shape[2])
    in_token = (atom >= first_atoms[:, :-1, None]) & (atom < first_atoms[:, 1:, None])
    weights = jnp.where(in_token, atom_weights[:, None], 0)
    return add + jnp.einsum("bta,bsac->bstc", weights, x, precision="highest")


def token_spread(x: Array, tokens_of_atoms: Array, add: Array = 0.0) -> Array:
    index = jnp.where(tokens_of_atoms < 0, x.shape[2], tokens_of_atoms)[:, None, :, None]
    return add + jnp.take_along_axis(x, index, 2, mode="fill", fill_value=0)


BY_OPERATION: dict[str, Callable[..., Array]] = {
    function.__name__: function
    for function in (
        *(transition, trimul, triangle_attention, pair_bias, outer_product_mean),
        *(pair_weighted_average, single_block, gemm),
        *(diffusion_transformer, atom_transformer, token_mean, token_spread),
    )
}
