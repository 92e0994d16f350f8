"""The trunk's layers as attnjit's operations, with the weights' names in AlphaFold3's checkpoints.

Each takes the weights of one layer. With `residual` it gives its input plus its update.
"""

import dataclasses
from collections.abc import Mapping

import jax.numpy as jnp
from jax import Array

from attnjit.jax import ops

_COUNT_EPS = 1e-3  # of the outer product mean


@dataclasses.dataclass(frozen=True)
class Weights:
    """Those whose names begin with `prefix`, in float32. A checkpoint has some in bfloat16."""

    arrays: Mapping[str, Array]
    prefix: str = ""

    def __getitem__(self, name: str) -> Array:
        return self.arrays[self.prefix + name].astype(jnp.float32)

    def under(self, prefix: str) -> "Weights":
        return Weights(self.arrays, self.prefix + prefix)

    def matrix(self, name: str) -> Array:
        """`[outputs, inputs]`, of a layer that has its inputs first."""
        weights = self[f"{name}/weights"]
        return weights.reshape(len(weights), -1).T

    def norm(self, name: str, keyword: str = "norm") -> dict[str, Array]:
        return {
            f"{keyword}_weight": self[f"{name}/scale"],
            f"{keyword}_bias": self[f"{name}/offset"],
        }


def _swiglu(w: Weights) -> dict[str, Array]:
    a, b = jnp.split(w.matrix("transition1"), 2)
    return {"a_weight": a, "b_weight": b}


def transition(w: Weights, x: Array, residual: bool, mask: Array | None = None) -> Array:
    return ops.transition(
        x=x,
        mask=mask,
        **w.norm("input_layer_norm"),
        **_swiglu(w),
        out_weight=w.matrix("transition2"),
        residual=residual,
    )


def trimul(w: Weights, x: Array, mask: Array, equation: str, residual: bool) -> Array:
    # The two factors' channels alternate. When incoming, the first one has the result's column.
    incoming = {"ikc,jkc->ijc": False, "kjc,kic->ijc": True}[equation]
    a, b = (1, 0) if incoming else (0, 1)
    projection, gate = w.matrix("projection"), w.matrix("gate")
    return ops.trimul(
        x=x,
        mask=mask,
        **w.norm("left_norm_input"),
        a_weight=projection[a::2],
        a_gate_weight=gate[a::2],
        b_weight=projection[b::2],
        b_gate_weight=gate[b::2],
        **w.norm("center_norm", "out_norm"),
        gate_weight=w.matrix("gating_linear"),
        out_weight=w.matrix("output_projection"),
        incoming=incoming,
        residual=residual,
    )


def triangle_attention(w: Weights, x: Array, mask: Array, ending: bool, residual: bool) -> Array:
    # At either node, line i has the mask's column i, and the bias is that of x as it is given.
    channels = x.shape[-1]
    return ops.triangle_attention(
        x=x,
        mask=mask if ending else mask.T,
        **w.norm("act_norm"),
        q_weight=w["q_projection/weights"].reshape(-1, channels),
        k_weight=w["k_projection/weights"].reshape(-1, channels),
        v_weight=w.matrix("v_projection"),
        bias_weight=w.matrix("pair_bias_projection"),
        gate_weight=w["gating_query/weights"],
        out_weight=w.matrix("output_projection"),
        ending=ending,
        transpose_bias=ending,
        residual=residual,
    )


def outer_product_mean(w: Weights, msa: Array, mask: Array, residual: Array | None) -> Array:
    out_weight = w["output_w"]
    return ops.outer_product_mean(
        m=msa[None],
        mask=mask[None],
        **w.norm("layer_norm_input"),
        a_weight=w.matrix("left_projection"),
        b_weight=w.matrix("right_projection"),
        out_weight=out_weight.reshape(-1, out_weight.shape[-1]).T,
        out_bias=w["output_b"],
        residual=None if residual is None else residual[None],
        count_eps=_COUNT_EPS,
    )[0]


def pair_weighted_average(w: Weights, msa: Array, mask: Array, z: Array, residual: bool) -> Array:
    return ops.pair_weighted_average(
        m=msa[None],
        z=z[None],
        mask=mask.max(axis=0)[None, None],
        **w.norm("act_norm"),
        **w.norm("pair_norm", "z_norm"),
        z_weight=w.matrix("pair_logits"),
        v_weight=w.matrix("v_projection"),
        gate_weight=w.matrix("gating_query"),
        out_weight=w.matrix("output_projection"),
        residual=residual,
    )[0]


def single_block(w: Weights, s: Array, mask: Array, z: Array) -> Array:
    """`w` is a whole Pairformer block's."""
    attention, update = w.under("single_attention_"), w.under("single_transition/")
    return ops.single_block(
        s=s[None].astype(jnp.float32),
        z=z[None],
        mask=mask[None],
        **attention.norm("layer_norm", "attention_norm"),
        **w.norm("single_pair_logits_norm", "z_norm"),
        z_weight=w.matrix("single_pair_logits_projection"),
        q_weight=attention.matrix("q_projection"),
        q_bias=attention["q_projection/bias"].reshape(-1),
        k_weight=attention.matrix("k_projection"),
        v_weight=attention.matrix("v_projection"),
        gate_weight=attention.matrix("gating_query"),
        o_weight=attention.matrix("transition2"),
        **update.norm("input_layer_norm", "transition_norm"),
        **_swiglu(update),
        down_weight=update.matrix("transition2"),
    )[0].astype(s.dtype)
