attnjit_layer(jit USES attnjit_cache attnjit_support)
target_link_libraries(attnjit_jit PRIVATE nlohmann_json::nlohmann_json)

# user/ holds what only users' own kernels need.
file(GLOB user_sources CONFIGURE_DEPENDS user/*.cpp)
target_sources(attnjit_jit PRIVATE ${user_sources})
file(GLOB standard_headers CONFIGURE_DEPENDS user/standard/*.h)
attnjit_embed(attnjit_jit standard_files ${CMAKE_CURRENT_SOURCE_DIR}/user/standard
  ${standard_headers})

file(RELATIVE_PATH lib_to_bin ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_BINDIR})
set(hint "\"${ATTNJIT_TOOLCHAIN_HINT}\"")
# An installed tree must not name the environment that built it, so the build reaches that by a link.
if(ATTNJIT_TOOLCHAIN_HINT AND ATTNJIT_TOOLCHAIN_HINT IN_LIST CMAKE_PREFIX_PATH)
  file(CREATE_LINK ${ATTNJIT_TOOLCHAIN_HINT} ${PROJECT_BINARY_DIR}/attnjit-toolchain SYMBOLIC)
  set(hint [[own_binary().parent_path().parent_path()/"attnjit-toolchain"]])
endif()
target_compile_definitions(attnjit_jit PRIVATE
  ATTNJIT_LIB_TO_BIN="${lib_to_bin}" ATTNJIT_TOOLCHAIN_HINT=${hint})
# Optimising nlohmann_json doubles this file's compile time, for code that only reports.
set_property(SOURCE code_object.cpp PROPERTY COMPILE_OPTIONS -O0)
