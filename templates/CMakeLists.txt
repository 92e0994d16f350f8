attnjit_layer(templates USES attnjit_support)
