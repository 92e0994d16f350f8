add_executable(bench_runtime calls.cpp)
target_link_libraries(bench_runtime PRIVATE attnjit::attnjit attnjit_runtime)
