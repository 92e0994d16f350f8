attnjit_test(templates USES attnjit_selftest)
