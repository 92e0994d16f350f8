include(Guest)

add_executable(attnjit_worker confinement.cpp main.cpp)
# It takes the C library's names, which no other header may declare beside it.
set_property(SOURCE confinement.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
target_link_options(attnjit_worker PRIVATE
  LINKER:--dynamic-list=${CMAKE_CURRENT_SOURCE_DIR}/exports.list)
set_target_properties(attnjit_worker PROPERTIES OUTPUT_NAME attnjit-worker)

# A process holds one library of each name, so any that the worker loaded would take the place of
# the compiler's own, which may be newer. It therefore gets our layers without the libraries behind
# them, and fails to link if it comes to call one.
target_include_directories(attnjit_worker PRIVATE
  $<TARGET_PROPERTY:attnjit_jit,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(attnjit_worker PRIVATE
  $<TARGET_FILE:attnjit_jit> $<TARGET_FILE:attnjit_cache> $<TARGET_FILE:attnjit_support>
  fmt::fmt-header-only Threads::Threads ${CMAKE_DL_LIBS})
# It does hash, and xxHash's header holds the whole library.
file(CONFIGURE OUTPUT xxhash.c CONTENT "#include <xxhash.h>\n")
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/xxhash.c PROPERTIES
  COMPILE_DEFINITIONS "XXH_STATIC_LINKING_ONLY;XXH_IMPLEMENTATION")
target_sources(attnjit_worker PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/xxhash.c)
target_include_directories(attnjit_worker SYSTEM PRIVATE ${xxhash_INCLUDE_DIRS})
add_dependencies(attnjit_worker attnjit_jit)
attnjit_guest(attnjit_worker)
