# The library hides these, and some tests run calls through them on a dispatcher of their own.
add_library(recent_calls OBJECT
  ${PROJECT_SOURCE_DIR}/runtime/api/recent_calls.cpp ${PROJECT_SOURCE_DIR}/runtime/api/tensors.cpp)
target_link_libraries(recent_calls PUBLIC attnjit::attnjit attnjit_runtime attnjit_mocks)
target_compile_options(recent_calls PRIVATE -O0)

attnjit_test(runtime USES recent_calls)

add_executable(tuning_job tuning_job.cpp)
target_compile_options(tuning_job PRIVATE -O0)
target_include_directories(tuning_job PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(tuning_job PRIVATE recent_calls)

include(Pytest)
attnjit_pytest(runtime)
