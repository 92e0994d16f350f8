attnjit_test(runtime USES attnjit::attnjit attnjit_runtime attnjit_mocks)
# The library hides these, and one test runs an operation of its own through them.
target_sources(runtime_test PRIVATE
  ${PROJECT_SOURCE_DIR}/runtime/api/recent_calls.cpp ${PROJECT_SOURCE_DIR}/runtime/api/tensors.cpp)

include(Pytest)
attnjit_pytest(runtime)
