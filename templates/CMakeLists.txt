attnjit_layer(templates USES attnjit_support)
file(GLOB kernel_files CONFIGURE_DEPENDS kernels/*.hpp)
attnjit_embed(attnjit_templates kernel_files ${kernel_files})
