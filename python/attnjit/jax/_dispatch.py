"""Reads a call's keywords by its schema, and has the kernels or plain JAX serve it."""

import dataclasses
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from attnjit._library import Precision, precision_code
from attnjit._schemas import SCHEMAS, Schema
from attnjit.jax import _batching, _calls, _derivatives, _gpus, _primitive, _without_kernels
from attnjit.jax._calls import Arrays, Call
from attnjit.jax._without_kernels import Unpacked

__all__ = ["_batching", "read", "serve"]  # importing that one registers its rule


def _tensors(schema: Schema, arguments: dict[str, Any]) -> Arrays:
    """Takes the inputs out of `arguments`, and gives them in the schema's order."""
    for name in [name for name, value in arguments.items() if isinstance(value, Unpacked)]:
        arguments.update(arguments.pop(name).arrays)
    given: Arrays = {}
    for spec in (spec for spec in schema.tensors if spec.use != "output"):
        if spec.name not in arguments:
            if not spec.optional and spec.replaced_by not in (*arguments, *given):
                raise TypeError(f"{schema.name} needs {spec.name}")
        elif isinstance(value := arguments.pop(spec.name), jax.Array | np.ndarray):
            array = jnp.asarray(value)
            is_count = spec.dtype == "mask" and jnp.issubdtype(array.dtype, jnp.integer)
            given[spec.name] = array.astype(jnp.float32) if is_count else array
        else:
            raise TypeError(f"{spec.name} is a {type(value).__name__}, but must be an array")
    return given


def _outputs(schema: Schema, arguments: dict[str, Any]) -> tuple[str, ...]:
    specs = [spec for spec in schema.tensors if spec.use == "output"]
    asked = {spec.name: arguments.pop(spec.name, False) for spec in specs}
    for name, value in asked.items():
        if name.startswith("grad_") and value is not False:
            raise TypeError(f"{name} cannot be asked for: use jax.grad")
        if type(value) is not bool:
            raise TypeError(f"{name} is an output, which JAX allocates: give True, or leave it out")
    return tuple(
        spec.name
        for spec in specs
        if asked[spec.name] or not (spec.optional or asked.get(spec.replaced_by or ""))
    )


def _scalars(schema: Schema, arguments: dict[str, Any]) -> tuple[tuple[str, float], ...]:
    scalars = []
    for spec in (spec for spec in schema.scalars if spec.name in arguments):
        value = arguments.pop(spec.name)
        if not isinstance(value, numbers.Real | np.bool_):
            kind = type(value).__name__
            raise TypeError(f"{spec.name} is a {kind}, but must be a number that is not traced")
        if value == 0 and spec.default != 0:
            raise ValueError(f"{spec.name} is 0; leave it out for {spec.default}")
        scalars.append((spec.name, float(value)))
    return tuple(scalars)


def _has_heads(given: Arrays) -> bool:
    """If not, the library says what is wrong."""
    return all(given[name].ndim >= 3 for name in ("q", "k", "v", "gate") if name in given)


def read(
    operation: str, arguments: dict[str, Any], precision: Precision | None
) -> tuple[Call, Arrays]:
    schema = SCHEMAS[operation]
    known = {spec.name for spec in schema.tensors} | {spec.name for spec in schema.scalars}
    if unknown := arguments.keys() - known:
        raise TypeError(f"{operation} has no argument named {min(unknown)!r}")
    arguments = {name: value for name, value in arguments.items() if value is not None}
    given = _tensors(schema, arguments)
    outputs, scalars = _outputs(schema, arguments), _scalars(schema, arguments)
    precision = precision or _calls.float32_precision()
    precision_code(precision)
    is_narrow = next(iter(given.values())).dtype in (jnp.bfloat16, jnp.float16)
    if operation != "attention" and not operation.startswith("pack_") and is_narrow:
        precision = "tf32"
    call = Call(operation, tuple(given), outputs, scalars, precision, part=_calls.defaults().part)
    if operation == "attention" and _has_heads(given):
        call = dataclasses.replace(call, order=_derivatives.HEADS_INSIDE)
    return call, given


def serve(call: Call, given: Arrays) -> list[Any]:
    is_empty = any(0 in array.shape for array in given.values())
    if is_empty or _calls.defaults().plain or _gpus.find() is None:
        return _without_kernels.compute(call, given)
    return _primitive.bind(call, given)
