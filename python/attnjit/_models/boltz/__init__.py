"""Boltz-2 and Boltz-1."""

from attnjit._models import Model

_DIGESTS = {
    "boltz.main": "b5ded4dac155 0b9605429fac",  # the second is boltz-community 2.13's
    "boltz.model.layers.attention": "ae47793d3228",
    "boltz.model.layers.attentionv2": "ae9bbc1eeb56",
    "boltz.model.layers.dropout": "cb22161a9683",
    "boltz.model.layers.initialize": "2a72bdb547c6",
    "boltz.model.layers.outer_product_mean": "c7966c776a9f",
    "boltz.model.layers.pair_averaging": "5d7662a723a5",
    "boltz.model.layers.pairformer": "794efe764892",
    "boltz.model.layers.transition": "cc50a51a6aa6",
    "boltz.model.layers.triangular_attention.attention": "deaaa0c28d28",
    "boltz.model.layers.triangular_attention.primitives": "d7245ffe8eef",
    "boltz.model.layers.triangular_attention.utils": "1236df24edde",
    "boltz.model.layers.triangular_mult": "458319d62723",
    "boltz.model.modules.diffusion": "61d13ffd2314",
    "boltz.model.modules.diffusion_conditioning": "6500f3bd894c",
    "boltz.model.modules.diffusionv2": "9eacc8cf7dae",
    "boltz.model.modules.encoders": "cc3aecc74a80",
    "boltz.model.modules.encodersv2": "2938af172526",
    "boltz.model.modules.transformers": "2e427fb49401",
    "boltz.model.modules.transformersv2": "4fbecbe835ec",
    "boltz.model.modules.trunkv2": "6efdf74176e0",
    "boltz.model.modules.utils": "9752c1ad8254",
}

MODEL = Model(
    title="Boltz",
    versions="2.2.1",
    triggers=("boltz.model.models.boltz1", "boltz.model.models.boltz2"),
    digests=_DIGESTS,
    helpers=("boltz.model.layers.triangular_attention.utils",),
)
