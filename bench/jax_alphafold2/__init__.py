"""AlphaFold2 in JAX, with and without attnjit."""
