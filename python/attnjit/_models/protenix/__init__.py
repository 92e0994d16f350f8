"""Protenix, whose command is in a second package, `runner`."""

from attnjit._models import Model

_DIGESTS = {
    "protenix.model.generator": "822be0a1a872",
    "protenix.model.layer_norm.layer_norm": "30b9a8803530",
    "protenix.model.modules.diffusion": "c92001aeb046",
    "protenix.model.modules.embedders": "05e9e8d7bc8e",
    "protenix.model.modules.fused_ops": "89d80eae7d5f",
    "protenix.model.modules.pairformer": "876b29a323eb",
    "protenix.model.modules.primitives": "48474abdd5b3",
    "protenix.model.modules.transformer": "4d4d56b0fdf0",
    "protenix.model.protenix": "2ab922aae47e",
    "protenix.model.triangular.layers": "1928d7fcb217",
    "protenix.model.triangular.triangular": "4700a0abe412",
    "protenix.model.utils": "81784461673c",
    "protenix.utils.scatter_utils": "5a4683c56014",
    "runner.batch_inference": "c28ae66131f9",
}

MODEL = Model(
    title="Protenix",
    versions="2.0.0",
    triggers=("protenix.model.protenix",),
    digests=_DIGESTS,
    helpers=(
        "protenix.model.modules.fused_ops",
        "protenix.model.utils",
        "protenix.utils.scatter_utils",
    ),
    environment={"LAYERNORM_TYPE": "torch"},  # its default layer norm runs nvcc on import
    standard_names={
        "OpenfoldLinear": "Linear",
        "OpenFoldLayerNorm": "LayerNorm",
        "FusedLayerNorm": "LayerNorm",
    },
)
