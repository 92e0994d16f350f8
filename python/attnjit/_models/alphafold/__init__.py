"""AlphaFold2, as DeepMind and ColabFold package it."""

from attnjit._models import Model

MODEL = Model(
    title="AlphaFold2",
    versions="2.3.20 or 2.3.28 of alphafold-colabfold",
    triggers=("alphafold.model.model", "alphafold.model.modules"),
    digests={
        "alphafold.model.modules": "1d4f02c3f2d8 2d5bc3bc0c81",
        "alphafold.model.common_modules": "fb51a15e46e5 fd7305d1bde4",
        "alphafold.model.mapping": "fc8f544a6e74",
        # Those of 2.3.11 to 2.3.21, for results.py. No other version may be listed.
        "alphafold.model.model": "8ef0da1efbec ef1151a3b28e 61e0d1ebc73e 1f4a3406d74b",
    },
    waits_for_import=True,
    framework="jax",
)
