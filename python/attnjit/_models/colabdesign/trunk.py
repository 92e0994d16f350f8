"""Its Evoformer has AlphaFold2's layers."""

from attnjit._models.alphafold import layers

REPLACEMENTS = layers.replacements("colabdesign.af.alphafold.model")
