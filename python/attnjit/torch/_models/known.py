"""The models' source files that the replacements were written against."""

import importlib
from pathlib import Path

from attnjit._digests import is_one_of

_VERSIONS = {"openfold3": "0.5.0 and 0.5.1", "boltz": "2.2.1", "protenix": "2.0.0"}

# The start of each file's SHA-256, for each version in which it differs. Before adding one, read
# the file's changes beside the model's module here, and run the tests on that version.
_DIGESTS = {
    "openfold3.core.model.latent.base_blocks": "f0efbb7bf88d 2b65093dd223",
    "openfold3.core.model.layers.attention_pair_bias": "a7622c8a315e",
    "openfold3.core.model.layers.transition": "5bada6d9ac0a",
    "openfold3.core.model.layers.triangular_attention": "7827662d7039",
    "openfold3.core.model.layers.triangular_multiplicative_update": "612caf7abd07 3bda22f9899f",
    "openfold3.core.model.primitives.activations": "ec16ee2cf444",
    "openfold3.core.model.primitives.attention": "30fe5433982e",
    "openfold3.core.model.primitives.dropout": "4aa54f09c811",
    "openfold3.core.model.primitives.linear": "dc2da47e0ab7",
    "openfold3.core.model.primitives.normalization": "e39b9599c171",
    "openfold3.core.model.structure.diffusion_module": "3b5ed9fb090d",
    "openfold3.core.utils.atom_attention_block_utils": "d218e918743a",
    "boltz.model.layers.attention": "ae47793d3228",
    "boltz.model.layers.attentionv2": "ae9bbc1eeb56",
    "boltz.model.layers.dropout": "cb22161a9683",
    "boltz.model.layers.pairformer": "794efe764892",
    "boltz.model.layers.transition": "cc50a51a6aa6",
    "boltz.model.layers.triangular_attention.attention": "deaaa0c28d28",
    "boltz.model.layers.triangular_attention.primitives": "d7245ffe8eef",
    "boltz.model.layers.triangular_mult": "458319d62723",
    "boltz.model.modules.diffusion": "61d13ffd2314",
    "boltz.model.modules.diffusionv2": "9eacc8cf7dae",
    "protenix.model.generator": "822be0a1a872",
    "protenix.model.layer_norm.layer_norm": "30b9a8803530",
    "protenix.model.modules.diffusion": "c92001aeb046",
    "protenix.model.modules.pairformer": "876b29a323eb",
    "protenix.model.modules.primitives": "48474abdd5b3",
    "protenix.model.modules.transformer": "4d4d56b0fdf0",
    "protenix.model.protenix": "2ab922aae47e",
    "protenix.model.triangular.layers": "1928d7fcb217",
    "protenix.model.triangular.triangular": "4700a0abe412",
}


def objection(*modules: str) -> str | None:
    """Names the first of these modules that is missing, or not as the replacements know it."""
    for module in modules:
        package, *parts = module.split(".")
        if package not in _VERSIONS:
            return f"{module} is no part of a model"
        path = Path(importlib.import_module(package).__path__[0], *parts).with_suffix(".py")
        if not is_one_of(path, _DIGESTS.get(module, "")):
            return f"its {'/'.join(parts)}.py is not that of {package} {_VERSIONS[package]}"
    return None
