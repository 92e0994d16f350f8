"""Differentiation. Attention has backward kernels, and the other operations become plain JAX.

Attention's tangent is a primitive of its own. `grad` transposes it into the backward pass, and
anything else that is done to it goes to plain JAX.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

from attnjit.jax import _primitive, _without_kernels
from attnjit.jax._calls import Array, Arrays, Call

HEADS_INSIDE = 1, 0, 2  # [..., length, heads, dim], as a projection gives them

_tangent_p = Primitive("attnjit_attention_tangent")


def _jvp_of(function: Callable[[Arrays], Any], given: Arrays, tangents: Arrays) -> tuple[Any, Any]:
    varied = {name: given[name] for name in tangents}
    return jax.jvp(lambda varied: function(given | varied), (varied,), (tangents,))


def _nonzero(names: Sequence[Any], tangents: Sequence[Any]) -> Arrays:
    return {n: t for n, t in zip(names, tangents, strict=True) if type(t) is not ad.Zero}


# ---- Attention's tangent. Its operands are a forward call's, `out`, `stats`, and the tangents ----


def _plain_tangent(*operands: Array, call: Call, varied: tuple[str, ...]) -> Array:
    given = call.named(operands[: len(call.inputs)])
    tangents = dict(zip(varied, operands[-len(varied) :], strict=True))
    return _jvp_of(functools.partial(_without_kernels.compute, call), given, tangents)[1][0]


def _backward_call(call: Call, varied: tuple[str, ...]) -> Call:
    optional = (name for name in ("bias", "gate") if name in varied)
    gradients = tuple(f"grad_{name}" for name in ("q", "k", "v", *optional))
    inputs = *call.inputs, "out", "stats", "grad_out"
    return dataclasses.replace(call, inputs=inputs, outputs=gradients)


def _transpose(
    grad_out: Array, *operands: Array, call: Call, varied: tuple[str, ...]
) -> list[Array | None]:
    if type(grad_out) is ad.Zero:
        return [None] * len(operands)
    known, tangents = operands[: -len(varied)], operands[-len(varied) :]
    backward = _backward_call(call, varied)
    given = backward.named((*known, grad_out))
    serve = _primitive.bind if _primitive.is_ready(backward, given) else _without_kernels.compute
    gradients = dict(zip(backward.outputs, serve(backward, given), strict=True))
    return [None] * len(known) + [
        gradients[f"grad_{name}"] if ad.is_undefined_primal(tangent) else None
        for name, tangent in zip(varied, tangents, strict=True)
    ]


def _jvp_of_tangent(operands: Sequence[Array], tangents: Sequence[Any], **params: Any) -> Any:
    def tangent(by_place: Arrays) -> Array:
        return _plain_tangent(*by_place.values(), **params)

    places = [str(place) for place in range(len(operands))]
    return _jvp_of(tangent, dict(zip(places, operands, strict=True)), _nonzero(places, tangents))


def _batch_tangent(operands: Sequence[Array], axes: Sequence[Any], **params: Any) -> Any:
    return jax.vmap(functools.partial(_plain_tangent, **params), tuple(axes))(*operands), 0


_tangent_p.def_impl(functools.partial(xla.apply_primitive, _tangent_p))
_tangent_p.def_abstract_eval(lambda *operands, call, varied: operands[len(call.inputs)])
mlir.register_lowering(_tangent_p, mlir.lower_fun(_plain_tangent, multiple_results=False))
ad.primitive_transposes[_tangent_p] = _transpose
ad.primitive_jvps[_tangent_p] = _jvp_of_tangent
batching.primitive_batchers[_tangent_p] = _batch_tangent


# ---- A call's ----


def _for_backward_kernels(varied: Sequence[str], given: Arrays) -> Arrays:
    """They sum no gradient but the bias's, and that neither over queries nor over keys."""
    given = dict(given)
    sequences = [name for name in ("q", "k", "v", "gate") if name in given]
    leading = jnp.broadcast_shapes(*(given[name].shape[:-2] for name in sequences))
    for name in sequences:
        given[name] = jnp.broadcast_to(given[name], (*leading, *given[name].shape[-2:]))
    if "mask" in varied:
        mask = given.pop("mask").astype(jnp.float32)
        given["bias"] = jnp.maximum(mask, jnp.finfo(jnp.float32).min) + given.get("bias", 0)
    if "mask" in varied or "bias" in varied:
        pairs = given["q"].shape[-2], given["k"].shape[-2]
        given["bias"] = jnp.broadcast_to(given["bias"], (*given["bias"].shape[:-2], *pairs))
    return given


def _jvp_of_attention(call: Call, given: Arrays, tangents: Arrays) -> tuple[Any, Any] | None:
    varied = tuple(dict.fromkeys("bias" if name == "mask" else name for name in tangents))
    arrange = functools.partial(_for_backward_kernels, list(tangents))
    given, tangents = _jvp_of(arrange, given, tangents)
    outputs = tuple(dict.fromkeys((*call.outputs, "stats")))
    forward = dataclasses.replace(call, inputs=tuple(given), outputs=outputs)
    if not _primitive.is_ready(forward, given):
        return None
    results = dict(zip(outputs, _primitive.bind(forward, given), strict=True))
    operands = *given.values(), results["out"], results["stats"], *(tangents[n] for n in varied)
    tangent = _tangent_p.bind(*operands, call=forward, varied=varied)
    primals = [results[name] for name in call.outputs]
    return primals, [tangent, *(ad.Zero(jax.typeof(other)) for other in primals[1:])]


def _attention_inside(layer: Call, **given: Array) -> Array:
    call = Call("attention", tuple(given), ("out",), (), layer.precision, HEADS_INSIDE, layer.part)
    serve = _primitive.bind if _primitive.is_ready(call, given) else _without_kernels.compute
    return serve(call, given)[0]


def _jvp(
    operands: Sequence[Array], tangents: Sequence[Any], *, call: Call, results: object
) -> tuple[Any, Any]:
    given, nonzero = call.named(operands), _nonzero(call.inputs, tangents)
    is_forward = call.operation == "attention" and not {"grad_out", "packed_bias"} & set(given)
    if is_forward and (both := _jvp_of_attention(call, given, nonzero)):
        return both
    options = {}
    if call.operation == "triangle_attention":
        options["attend"] = functools.partial(_attention_inside, call)
    return _jvp_of(lambda given: _primitive.on_plain_jax(call, given, **options), given, nonzero)


ad.primitive_jvps[_primitive.call_p] = _jvp
