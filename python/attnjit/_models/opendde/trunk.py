"""OpenDDE's trunk on attnjit. Its layers are Protenix's, and too wide for some operations."""

import dataclasses
from typing import Any

from attnjit._models.protenix import trunk as protenix
from attnjit.torch._patching import layouts, network, projections
from attnjit.torch._patching.mapping import switching_off
from attnjit.torch._patching.replacement import Call, Keep, Replacement, Role

with_usable_kernels = switching_off(
    cuequivariance={"triangle_attention": "torch", "triangle_multiplicative": "torch"}
)


def _block(call: Call) -> Any:
    """The few blocks that give single attention a second bias are served layer by layer."""
    return protenix.block(call) if call.options.get("extra_attn_bias") is None else Keep(None)


def _biased_attention(call: Call) -> Any:
    """The trunk's. The denoiser's blocks, which have `has_s`, stay the model's own."""
    m, options = call.module, call.options
    q, z = options["q"], options["z"]
    is_unusual = (
        options.get("enable_efficient_fusion") or options.get("extra_attn_bias") is not None
    )
    if m.has_s or is_unusual or z.ndim != q.ndim + 1:
        return Keep(None)
    bias = projections.wide_pair_bias(call, m.layernorm_z, m.linear_nobias_z, z)
    if isinstance(bias, Keep):
        return bias
    return m.attention(q_x=q, kv_x=options["kv"], attn_bias=bias)


def _moved(replacement: Replacement) -> Replacement:
    run = _block if replacement.role is Role.BLOCK else replacement.run
    target = replacement.target.replace("protenix.", "opendde.", 1)
    return dataclasses.replace(replacement, target=target, run=run, reads=())


_PARTS = "triangle attention", "trimul", "transition", "pair block", "outer product mean"

REPLACEMENTS = (
    layouts.gated_attention("opendde.model.triangular.layers.Attention"),
    *(_moved(each) for each in protenix.REPLACEMENTS if each.part in _PARTS),
    Replacement(
        "pair bias",
        Role.LAYER,
        "opendde.model.modules.transformer.AttentionPairBias.standard_multihead_attention",
        _biased_attention,
    ),
    network.replacement("opendde.model.opendde.OpenDDE.forward"),
)
