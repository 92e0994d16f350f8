"""attnjit's operations for JAX. On a ROCm or CUDA device they are custom calls of XLA's.

Elsewhere plain JAX computes them. docs/internals/jax.md says how the parts fit together.
"""

from attnjit.jax import ops
from attnjit.jax._attention import attention

__all__ = ["attention", "ops"]
