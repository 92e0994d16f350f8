"""Rewrites a pair layer with biases or a ReLU as one without, which has the fast kernels.

A normalised vector `n` sums to zero. So if the norm's weight is 1 and its bias is a constant `c`,
then the rows of a matrix act on `n + c` twice: less their mean on `n`, and by their sum on `c`.
That sum can be any bias, and the rest takes in the norm's own weight and bias.
"""

import dataclasses

import jax.numpy as jnp

from attnjit import _schemas
from attnjit.jax._calls import Array, Arrays, Call

_SHIFT = 0.5  # c. More would cost the 16-bit operands digits, and less would cost the biases some.
_SHARPNESS = 2.0**20  # silu(s a) / s is within 0.28 / s of relu(a)

# The matrices that follow each norm.
_AFTER_NORMS: dict[str, dict[str, tuple[str, ...]]] = {
    "transition": {"norm": ("a", "b")},
    "trimul": {"norm": ("a", "a_gate", "b", "b_gate", "gate"), "out_norm": ("out",)},
    "triangle_attention": {"norm": ("q", "k", "v", "bias", "gate")},
}


def _has_fast_kernels(call: Call, given: Arrays) -> bool:
    """The packing operations take exactly the widths that those do."""
    channels, width = given["out_weight"].shape
    sizes: tuple[tuple[str, int], ...] = (("hidden", width),)
    if call.operation == "triangle_attention":
        heads = given["bias_weight"].shape[0]
        sizes = ("heads", heads), ("head_dim", width // heads)
    packing = f"pack_{call.operation}"
    return _schemas.size_refusal(packing, (("channels", channels), *sizes)) is None


def may_apply(call: Call) -> bool:
    has_offsets = any(name.endswith("_offset") for name in call.inputs)
    return (
        (has_offsets or bool(dict(call.scalars).get("relu")))
        and call.operation in _AFTER_NORMS
        and not dict(call.scalars).get("rms")  # whose result does not sum to zero
        and call.outputs == ("out",)
        and "product" not in call.inputs
        and call.precision != "full"
    )


def applies(call: Call, given: Arrays) -> bool:
    """The call must be one that the library takes as it is."""
    return may_apply(call) and _has_fast_kernels(call, given)


def _absorb(given: Arrays, norm: str, matrices: tuple[str, ...]) -> None:
    scale, shift = given.pop(f"{norm}_weight", 1.0), given.pop(f"{norm}_bias", 0.0)
    for name in (name for name in matrices if f"{name}_weight" in given):
        weight = given[f"{name}_weight"]
        width = weight.shape[1]
        offset = given.pop(f"{name}_offset", 0.0)
        means = (weight * (shift / _SHIFT - scale)).mean(1) + offset / (_SHIFT * width)
        given[f"{name}_weight"] = weight * scale + means[:, None]
    ones = jnp.ones(width, jnp.float32)
    given[f"{norm}_weight"], given[f"{norm}_bias"] = ones, ones * _SHIFT


def _sharpen(given: Arrays) -> None:
    """Scales `a` up until its SiLU is a ReLU, and makes `b` the constant that scales it back."""
    weight = given["a_weight"]
    _, exponent = jnp.frexp(jnp.maximum(jnp.abs(weight).max(), 1 / _SHARPNESS))
    unit = jnp.ldexp(jnp.float32(1 / _SHARPNESS), exponent)
    given["a_weight"] = weight / unit
    given["b_weight"] = jnp.full_like(weight, unit / (_SHIFT * weight.shape[1]))


def without_offsets(call: Call, given: Arrays) -> tuple[Call, Arrays, Array | None]:
    """Also gives what is left to add to the result."""
    given = {
        name: array if name in ("x", "mask") else array.astype(jnp.float32)
        for name, array in given.items()
    }
    scalars = dict(call.scalars)
    for norm, matrices in _AFTER_NORMS[call.operation].items():
        _absorb(given, norm, matrices)
    if scalars.pop("relu", 0):
        _sharpen(given)
    rest = given.pop("out_offset", None)
    if rest is not None and call.operation == "transition" and "mask" in given:
        rest = rest * given["mask"][..., None]
    return dataclasses.replace(call, inputs=tuple(given), scalars=(*scalars.items(),)), given, rest
