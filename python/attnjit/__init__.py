"""Fused GPU kernels for folding models, compiled at run time and cached.

This module needs no GPU and no framework. The functions are in `attnjit.torch` and `attnjit.jax`.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from attnjit._dlpack import Attention
from attnjit._library import Error, version
from attnjit._patch import Patch, patch
from attnjit._runtime import Counters, configure, counters

__all__ = ["Attention", "Counters", "Error", "Patch", "configure", "counters", "patch"]
__version__ = version()


if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> ModuleType:
        """Imports `attnjit.torch` or `attnjit.jax`, and so that framework, at its first use."""
        if name in ("torch", "jax"):
            return importlib.import_module(f"attnjit.{name}")
        raise AttributeError(f"module 'attnjit' has no attribute {name!r}")
