"""Puts attnjit in place of a model's methods. It knows no model: attnjit._models describes them."""
