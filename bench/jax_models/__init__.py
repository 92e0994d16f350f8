"""AlphaFold3 with random weights, as stock and on attnjit."""
