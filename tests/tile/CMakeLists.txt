attnjit_test(tile USES attnjit_simulator)
target_compile_definitions(tile_test PRIVATE ATTNJIT_TILE_TESTS="${CMAKE_CURRENT_SOURCE_DIR}")
