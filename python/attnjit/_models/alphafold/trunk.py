"""The Evoformer's layers, which the stacks of the templates and the extra MSA have too."""

from attnjit._models.alphafold import layers
from attnjit.jax._patching import timed

REPLACEMENTS = (
    *layers.replacements("alphafold.model"),
    timed("alphafold.model.model:RunModel.predict"),
)
