"""The Evoformer's layers, which the stacks of the templates and the extra MSA have too."""

from attnjit._models.alphafold import layers, results
from attnjit.jax._patching import Override, timed

_PREDICT = "alphafold.model.model:RunModel.predict"

REPLACEMENTS = (
    *layers.replacements("alphafold.model"),
    Override(_PREDICT, results.predict, part=results.PART, optional=True),
    timed(_PREDICT),
)
