"""Attention and the pair layers for PyTorch.

The submodules `openfold3`, `deepspeed`, `cuequivariance` and `trifast` hold drop-in replacements
for those packages' functions. `ops` has every operation of the library.
"""

from attnjit.torch import cuequivariance, deepspeed, openfold3, ops, trifast
from attnjit.torch._attention import attention, prepare
from attnjit.torch._pair import transition, triangle_attention_layer, trimul
from attnjit.torch._patch_layer import patch_layer

__all__ = [
    "attention",
    "cuequivariance",
    "deepspeed",
    "openfold3",
    "ops",
    "patch_layer",
    "prepare",
    "transition",
    "triangle_attention_layer",
    "trifast",
    "trimul",
]
