attnjit_test(runtime USES attnjit::attnjit attnjit_runtime attnjit_mocks)
# Catch2 was built with a newer libstdc++ than the compiler's, and finds that one at run time.
target_link_options(runtime_test PRIVATE LINKER:--allow-shlib-undefined)

include(Pytest)
attnjit_pytest(runtime)
