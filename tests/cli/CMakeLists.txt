attnjit_test(cli USES attnjit_prewarm)

include(Pytest)
attnjit_pytest(cli)
