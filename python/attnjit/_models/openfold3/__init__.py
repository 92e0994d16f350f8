"""OpenFold3."""

from attnjit._models import Model

_DIGESTS = {
    "openfold3.core.data.framework.data_module": "3837e0e666a1 09bb8da362b5",
    "openfold3.core.model.feature_embedders.input_embedders": "b34252a1deb9 bfc601bc2399",
    "openfold3.core.model.feature_embedders.template_embedders": "7657a1d9c96c f4d4fe1aeb55",
    "openfold3.core.model.heads.head_modules": "20919016da81",
    "openfold3.core.model.heads.prediction_heads": "6b6258b44b93 779ac41da67a",
    "openfold3.core.model.latent.base_blocks": "f0efbb7bf88d 2b65093dd223",
    "openfold3.core.model.latent.template_module": "f75d982e7c94 5586c087dcea",
    "openfold3.core.model.layers.attention_pair_bias": "a7622c8a315e",
    "openfold3.core.model.layers.diffusion_conditioning": "5bf5170d836c",
    "openfold3.core.model.layers.diffusion_transformer": "a2f1abff3c59",
    "openfold3.core.model.layers.msa": "168c5d07b5a7",
    "openfold3.core.model.layers.outer_product_mean": "39b8dd2c60e1",
    "openfold3.core.model.layers.sequence_local_atom_attention": "3757d143e741 e078e02ff210",
    "openfold3.core.model.layers.transition": "5bada6d9ac0a",
    "openfold3.core.model.layers.triangular_attention": "7827662d7039",
    "openfold3.core.model.layers.triangular_multiplicative_update": "612caf7abd07 3bda22f9899f",
    "openfold3.core.model.primitives.activations": "ec16ee2cf444",
    "openfold3.core.model.primitives.attention": "30fe5433982e",
    "openfold3.core.model.primitives.dropout": "4aa54f09c811",
    "openfold3.core.model.primitives.linear": "dc2da47e0ab7",
    "openfold3.core.model.primitives.normalization": "e39b9599c171",
    "openfold3.core.model.structure.diffusion_module": "3b5ed9fb090d",
    "openfold3.core.runners.writer": "0aa128e950e2 1f7331810744",
    "openfold3.core.utils.atom_attention_block_utils": "d218e918743a",
    "openfold3.core.utils.atomize_utils": "176717c10b19 7d1c064ab832",
    "openfold3.core.utils.checkpointing": "73c24d161c73",
    "openfold3.core.utils.chunk_utils": "4c9ab4848548 de8f95a6810d",
    "openfold3.core.utils.device_utils": "d29094d7cbd9",
    "openfold3.core.utils.relpos": "6926c80fe47f 4ff29e22a84a",
    "openfold3.core.utils.script_utils": "5572b15143e5",
    "openfold3.core.utils.tensor_utils": "6e6800a72a58",
    "openfold3.entry_points.experiment_runner": "a9d4da88c577 afeab8eb3add",
    "openfold3.run_openfold": "39ce452bca59 3592c74f734d",
}

MODEL = Model(
    title="OpenFold3",
    versions="0.5.0 and 0.5.1",
    triggers=("openfold3.projects.of3_all_atom.model",),
    digests=_DIGESTS,
    helpers=(
        "openfold3.core.model.primitives.attention",
        "openfold3.core.utils.checkpointing",
        "openfold3.core.utils.chunk_utils",
        "openfold3.core.utils.device_utils",
        "openfold3.core.utils.relpos",
        "openfold3.core.utils.tensor_utils",
    ),
)
