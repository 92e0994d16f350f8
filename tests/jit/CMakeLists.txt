attnjit_test(jit USES attnjit_jit attnjit_mocks)
target_sources(jit_test PRIVATE protocol_fuzz.cpp)

include(Pytest)
attnjit_pytest(jit)
