attnjit_test(cache USES attnjit_cache SQLite3::SQLite3)
target_sources(cache_test PRIVATE harness.cpp)
target_compile_definitions(cache_test PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")

add_executable(cache_actor actor.cpp)
target_compile_options(cache_actor PRIVATE -O0)
target_link_libraries(cache_actor PRIVATE attnjit_cache)

include(Pytest)
attnjit_pytest(cache)
