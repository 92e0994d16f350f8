attnjit_test(templates USES attnjit_selftest)
target_link_options(templates_test PRIVATE LINKER:--allow-shlib-undefined)
