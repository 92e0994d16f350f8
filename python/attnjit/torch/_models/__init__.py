"""What `attnjit.patch()` puts in place of each model's layers: one module for each model."""
