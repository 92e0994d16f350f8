"""BoltzGen's trunk on attnjit. Its layers are Boltz-2's, some of them in other files."""

import dataclasses

from attnjit._models.boltz import trunk as boltz
from attnjit.torch._patching import network
from attnjit.torch._patching.replacement import Replacement

with_usable_kernels = boltz.with_usable_kernels

_SAME_FILES = (
    "outer_product_mean",
    "pair_averaging",
    "pairformer",
    "transition",
    "triangular_attention.attention",
    "triangular_attention.primitives",
)
_FILES = {name: name for name in _SAME_FILES} | {
    "attentionv2": "attention",
    "triangular_mult": "triangular",
}


def _moved(replacement: Replacement) -> Replacement | None:
    if replacement.part == "MSA block":
        target = "boltzgen.model.modules.trunk.MSALayer.forward"
        return dataclasses.replace(replacement, target=target, reads=())
    file, cls, method = replacement.target.removeprefix("boltz.model.layers.").rsplit(".", 2)
    if file not in _FILES:
        return None
    target = f"boltzgen.model.layers.{_FILES[file]}.{cls}.{method}"
    return dataclasses.replace(replacement, target=target, reads=())


REPLACEMENTS = (
    *filter(None, map(_moved, boltz.REPLACEMENTS)),
    network.replacement("boltzgen.model.models.boltz.Boltz.forward"),
)
