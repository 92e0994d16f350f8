find_package(nlohmann_json REQUIRED)

attnjit_layer(jit USES attnjit_cache attnjit_support)
target_link_libraries(attnjit_jit PRIVATE nlohmann_json::nlohmann_json)

file(RELATIVE_PATH lib_to_bin ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_BINDIR})
set_property(SOURCE worker_pool.cpp PROPERTY COMPILE_DEFINITIONS ATTNJIT_LIB_TO_BIN="${lib_to_bin}")
set_property(SOURCE toolchain.cpp
  PROPERTY COMPILE_DEFINITIONS ATTNJIT_TOOLCHAIN_HINT="${ATTNJIT_TOOLCHAIN_HINT}")
# Optimising nlohmann_json doubles this file's compile time, for code that only reports.
set_property(SOURCE code_object.cpp PROPERTY COMPILE_OPTIONS -O0)
