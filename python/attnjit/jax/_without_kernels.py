"""Serves a whole call with plain JAX: its optional outputs, packing and backward pass too."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from attnjit._library import Error
from attnjit.jax import _plain
from attnjit.jax._calls import Array, Arrays, Call


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Unpacked:
    """Stands for a packed tensor where there is no GPU: the inputs that it would replace."""

    arrays: Arrays


def _attention(call: Call, given: Arrays) -> list[Array]:
    def attend(**inputs: Array) -> tuple[Array, Array]:
        return _plain.attention(**inputs, **dict(call.scalars))

    if "grad_out" not in given:
        out, lse = attend(**given)
        results = {"out": out, "lse": lse, "stats": jnp.stack([lse, lse], -1)}
        return [results[name] for name in call.outputs]
    inputs = {n: array for n, array in given.items() if n not in ("grad_out", "out", "stats")}
    names = [name.removeprefix("grad_") for name in call.outputs]
    _, pull_back = jax.vjp(lambda own: attend(**inputs | own)[0], {n: inputs[n] for n in names})
    (gradients,) = pull_back(given["grad_out"])
    return [gradients[name] for name in names]


def _compute(call: Call, given: Arrays, **options: Any) -> list[Any]:
    if call.operation.startswith("pack_"):
        return [Unpacked(given)]
    if call.operation == "atom_conditioning":
        return [Unpacked({"conditioning": given["conditioning"]})]
    if opaque := {"factors", "product", "packed", "packed_weights", "packed_bias", "modulation"} & {
        *given,
        *(call.outputs if call.operation != "pair_bias" else ()),
    }:
        reason = f"only a GPU's kernels can use {min(opaque)}, and it has no gradient"
        raise Error(reason, "unsupported")
    if call.operation == "attention":
        return _attention(call, given)
    if call.operation not in _plain.BY_OPERATION:
        raise Error(f"{call.operation} needs a GPU, and has no gradient", "unsupported")
    scalars = {scalar.name: scalar.default for scalar in call.schema.scalars} | dict(call.scalars)
    result = _plain.BY_OPERATION[call.operation](**given, **scalars, **options)
    return [Unpacked({"bias": result[:, :, None]}) if "packed_bias" in call.outputs else result]


def compute(call: Call, given: Arrays, **options: Any) -> list[Any]:
    with jax.default_matmul_precision("highest" if call.precision == "full" else "default"):
        return _compute(call, given, **options)
