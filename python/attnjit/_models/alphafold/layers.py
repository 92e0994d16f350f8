"""AlphaFold2's layers on attnjit's operations, for any package that has a copy of them.

Each takes all rows at once, where the model loops over four at a time to bound its scores.
"""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from attnjit.jax import ops
from attnjit.jax._attention import attention_along
from attnjit.jax._calls import Array, Arrays
from attnjit.jax._patching import Call, Keep, Replacement

_EPS = 1e-5
# The model clips its scores, so a row with no key gets the mean of v. So it does under this.
_INF = 1e30
_OWN_KERNELS = {"use_pallas": False, "use_cueq": False, "attention_backend": "stock"}


def _input_and_mask(call: Call) -> tuple[Array, Array]:
    """Each layer's first two arguments, whose names differ between versions."""
    x, mask, *_ = call.options.values()
    return x, mask


def _norm(call: Call, ours: str, theirs: str) -> Arrays:
    scale, offset = call.weights[f"{theirs}/scale"], call.weights[f"{theirs}/offset"]
    return {f"{ours}_weight": scale, f"{ours}_bias": offset}


def _linear(call: Call, ours: str, theirs: str, outputs: slice = slice(None)) -> Arrays:
    weights, bias = call.weights[f"{theirs}/weights"], call.weights[f"{theirs}/bias"]
    return {f"{ours}_weight": weights.T[outputs], f"{ours}_offset": bias[outputs]}


def _transition(call: Call) -> Array:
    return ops.transition(
        x=_input_and_mask(call)[0],
        **_norm(call, "norm", "input_layer_norm"),
        **_linear(call, "a", "transition1"),
        **_linear(call, "out", "transition2"),
        relu=True,
    )


def _trimul(call: Call) -> Array:
    equation = call.module.config.equation
    if equation not in ("ikc,jkc->ijc", "kjc,kic->ijc"):
        raise Keep(f"its product is {equation}")
    incoming = equation.startswith("k")
    left, right = "ba" if incoming else "ab"
    if "projection/weights" in call.weights:
        hidden = call.module.config.num_intermediate_channel
        norms = "left_norm_input", "center_norm"
        sides = (left, "", slice(hidden)), (right, "", slice(hidden, None))
    else:
        norms = "layer_norm_input", "center_layer_norm"
        sides = (left, "left_", slice(None)), (right, "right_", slice(None))
    weights = _norm(call, "norm", norms[0]) | _norm(call, "out_norm", norms[1])
    weights |= _linear(call, "gate", "gating_linear") | _linear(call, "out", "output_projection")
    for ours, side, outputs in sides:
        weights |= _linear(call, ours, f"{side}projection", outputs)
        weights |= _linear(call, f"{ours}_gate", f"{side}gate", outputs)
    x, mask = _input_and_mask(call)
    return ops.trimul(x=x, mask=mask, incoming=incoming, **weights)


def _triangle_attention(call: Call) -> Array:
    w, (x, mask) = call.weights, _input_and_mask(call)
    projections = {"q": "query", "k": "key", "v": "value", "gate": "gating"}
    return ops.triangle_attention(
        x=x,
        mask=mask,
        **_norm(call, "norm", "query_norm"),
        **{
            f"{ours}_weight": jax.lax.collapse(w[f"attention/{theirs}_w"], 1).T
            for ours, theirs in projections.items()
        },
        gate_offset=w["attention/gating_b"].ravel(),
        bias_weight=w["feat_2d_weights"].T,
        out_weight=jax.lax.collapse(w["attention/output_w"], 0, 2).T,
        out_offset=w["attention/output_b"],
        ending=call.module.config.orientation == "per_column",
        inf=_INF,
    )


def _normed(call: Call, x: Array, name: str) -> Array:
    wide = x.astype(jnp.float32)
    y = jax.nn.standardize(wide, variance=wide.var(-1, keepdims=True), epsilon=_EPS)
    return (y * call.weights[f"{name}/scale"] + call.weights[f"{name}/offset"]).astype(x.dtype)


def _msa_attention(call: Call, axis: int, bias: Array | None) -> Array:
    """XLA computes the projections, and the kernel reads them where they lie."""
    x, mask = _input_and_mask(call)
    y = _normed(call, x, "query_norm")

    def weight(name: str) -> Array:
        return call.weights[f"attention/{name}"].astype(x.dtype)

    def project(name: str) -> Array:
        return jnp.einsum("snc,chd->snhd", y, weight(f"{name}_w"))

    kept = jax.lax.stop_gradient(mask if axis == 1 else mask.T).astype(jnp.float32)
    mixed = attention_along(
        axis,
        call.precision,
        q=project("query"),
        k=project("key"),
        v=project("value"),
        gate=project("gating") + weight("gating_b"),
        bias=bias,
        mask=(_INF * (kept - 1))[:, None, None],
    )
    return jnp.einsum("snhd,hdc->snc", mixed, weight("output_w")) + weight("output_b")


def _row_attention(call: Call) -> Array:
    z = _normed(call, call.options["pair_act"], "feat_2d_norm")
    bias = jnp.einsum("qkc,ch->hqk", z, call.weights["feat_2d_weights"].astype(z.dtype))
    return _msa_attention(call, 1, bias)


def _column_attention(call: Call) -> Array:
    return _msa_attention(call, 0, None)


def _without_own_kernels(call: Call) -> Call:
    module = copy.copy(call.module)
    module.global_config = copy.deepcopy(module.global_config)
    for name in _OWN_KERNELS.keys() & module.global_config.keys():
        module.global_config[name] = _OWN_KERNELS[name]
    return dataclasses.replace(call, module=module)


def _without_padding(call: Call, result: Array) -> Array:
    return jnp.where(_input_and_mask(call)[1][..., None] != 0, result, 0)


def replacements(package: str) -> tuple[Replacement, ...]:
    """`package` is the one that holds modules.py."""

    def layer(part: str, name: str, update: Callable[[Call], Any], grid: str) -> Replacement:
        def run(call: Call) -> Array:
            residual = call.options.get("residual")  # in ColabFold's later versions
            return update(call) if residual is None else residual + update(call)

        inputs = dict.fromkeys(("act", "left_act", "msa_act", "residual"), f"{grid} channels")
        masks = dict.fromkeys(("mask", "left_mask", "msa_mask"), grid)
        return Replacement(
            part,
            f"{package}.modules:{name}.__call__",
            run,
            sources=tuple(f"{package}.{file}" for file in ("modules", "common_modules", "mapping")),
            shapes={"pair_act": "n n channels", "pair_mask": "n n", **inputs, **masks},
            plain=_without_own_kernels,
            compared=_without_padding,
        )

    return (
        layer("attention", "MSARowAttentionWithPairBias", _row_attention, "rows n"),
        layer("attention", "MSAColumnAttention", _column_attention, "rows n"),
        layer("triangle attention", "TriangleAttention", _triangle_attention, "n n"),
        layer("trimul", "TriangleMultiplication", _trimul, "n n"),
        layer("transition", "Transition", _transition, "rows n"),
    )
