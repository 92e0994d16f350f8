include(Guest)

# The internals, which the command-line program links too.
attnjit_layer(runtime USES attnjit_jit attnjit_templates)
file(GLOB tuning CONFIGURE_DEPENDS tuning/*.cpp)
target_sources(attnjit_runtime PRIVATE ${tuning})

# libattnjit.so, which exports the C API alone.
add_library(attnjit SHARED api/api.cpp api/compile.cpp api/log_callback.cpp api/recent_calls.cpp
  api/schemas.cpp api/tensors.cpp api/values.cpp xla/handler.cpp)
add_library(attnjit::attnjit ALIAS attnjit)
set_target_properties(attnjit PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map)
if(NOT SKBUILD)  # a wheel cannot hold links
  set_target_properties(attnjit PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
endif()
target_compile_definitions(attnjit PRIVATE ATTNJIT_VERSION="${PROJECT_VERSION}")
target_include_directories(attnjit PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(attnjit PRIVATE attnjit_runtime PUBLIC $<BUILD_INTERFACE:dlpack::dlpack>)
# nodelete: exit handlers and the background thread must not outlive the code.
target_link_options(attnjit PRIVATE LINKER:-z,nodelete
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map)
# A linker with a sysroot, as conda's has, does not follow our RPATH to our own dependencies.
foreach(prefix IN LISTS CMAKE_PREFIX_PATH)
  target_link_options(attnjit INTERFACE "$<BUILD_INTERFACE:-Wl,-rpath-link=${prefix}/lib>")
endforeach()
attnjit_guest(attnjit)
add_dependencies(attnjit attnjit_worker)
