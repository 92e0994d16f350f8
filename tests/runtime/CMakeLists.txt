attnjit_test(runtime USES attnjit::attnjit attnjit_runtime attnjit_mocks)

include(Pytest)
attnjit_pytest(runtime)
