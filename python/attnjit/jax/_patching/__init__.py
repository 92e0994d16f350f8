"""Replaces the layers of models that are written in Haiku. docs/internals/jax.md says how."""

from attnjit.jax._patching.replacement import Call, Keep, Override, Replacement, timed

__all__ = ["Call", "Keep", "Override", "Replacement", "timed"]
