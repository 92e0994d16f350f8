"""A denoiser's step as a few calls of the library, with all that no step changes made once.

A model's folder reads its denoiser into `weights.Weights` and `inputs.Inputs`. From those,
`denoiser.FusedDenoiser` serves the steps of one rollout.
"""


class Unfit(Exception):
    """The denoiser or its inputs have a form that the operations lack. The message says which."""
