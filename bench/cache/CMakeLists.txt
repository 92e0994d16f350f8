add_executable(cache_bench cache_bench.cpp)
target_link_libraries(cache_bench PRIVATE attnjit_runtime attnjit_jit attnjit_templates)
add_dependencies(cache_bench attnjit_worker)

add_executable(many_bundles many_bundles.cpp)
target_include_directories(many_bundles PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(many_bundles PRIVATE attnjit::attnjit attnjit_cache attnjit_mocks)
