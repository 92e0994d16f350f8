"""OpenDDE's trunk on attnjit. Its layers are Protenix's, and too wide for some operations."""

import dataclasses
from typing import Any

from attnjit._models.protenix import trunk as protenix
from attnjit.torch._patching import layouts, network
from attnjit.torch._patching.mapping import switching_off
from attnjit.torch._patching.replacement import Call, Keep, Replacement, Role

with_usable_kernels = switching_off(
    cuequivariance={"triangle_attention": "torch", "triangle_multiplicative": "torch"}
)


def _block(call: Call) -> Any:
    """The few blocks that give single attention a second bias are served layer by layer."""
    return protenix.block(call) if call.options.get("extra_attn_bias") is None else Keep(None)


def _moved(replacement: Replacement) -> Replacement:
    run = _block if replacement.role is Role.BLOCK else replacement.run
    target = replacement.target.replace("protenix.", "opendde.", 1)
    return dataclasses.replace(replacement, target=target, run=run, reads=())


_PARTS = "triangle attention", "trimul", "transition", "pair block", "outer product mean"

REPLACEMENTS = (
    layouts.gated_attention("opendde.model.triangular.layers.Attention"),
    *(_moved(each) for each in protenix.REPLACEMENTS if each.part in _PARTS),
    network.replacement("opendde.model.opendde.OpenDDE.forward"),
)
