attnjit_test(jit USES attnjit_jit attnjit_mocks)
# Catch2 was built with a newer libstdc++ than the compiler's, and finds that one at run time.
target_link_options(jit_test PRIVATE LINKER:--allow-shlib-undefined)
target_sources(jit_test PRIVATE protocol_fuzz.cpp)

include(Pytest)
attnjit_pytest(jit)
