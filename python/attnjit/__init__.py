"""Attention kernels for folding models, compiled at run time and cached.

This module needs no GPU and no PyTorch. The PyTorch functions are in `attnjit.torch`.
"""

from attnjit._dlpack import Attention
from attnjit._library import Error, version
from attnjit._patch import Patch, patch
from attnjit._runtime import Counters, configure, counters

__all__ = ["Attention", "Counters", "Error", "Patch", "configure", "counters", "patch"]
__version__ = version()
