# Stand-ins for the libraries that attnjit loads at run time, under the real ones' names.
set(folder ${PROJECT_BINARY_DIR}/mocks)

function(mock_library name version source)
  add_library(mock_${name} SHARED ${source})
  # ThreadSanitizer would take a mock's atomic counters for an order between its callers.
  target_compile_options(mock_${name} PRIVATE -fvisibility=default -fno-sanitize=thread)
  set_target_properties(mock_${name} PROPERTIES
    OUTPUT_NAME ${name} SUFFIX .so.${version} LIBRARY_OUTPUT_DIRECTORY ${folder})
  add_dependencies(attnjit_mocks mock_${name})
endfunction()

add_library(attnjit_mocks STATIC installation.cpp)
target_compile_options(attnjit_mocks PRIVATE -O0)
target_compile_definitions(attnjit_mocks PRIVATE MOCK_FOLDER="${folder}")
target_link_libraries(attnjit_mocks PUBLIC attnjit_support)
add_dependencies(attnjit_mocks attnjit_worker)

mock_library(amdhip64 6 driver.cpp)
mock_library(cuda 1 driver.cpp)
mock_library(hiprtc 6 compiler.cpp)
target_link_libraries(mock_hiprtc PRIVATE ${CMAKE_DL_LIBS})
target_link_libraries(mock_amdhip64 PRIVATE ${CMAKE_DL_LIBS} attnjit_templates)
target_link_libraries(mock_cuda PRIVATE ${CMAKE_DL_LIBS} attnjit_templates)
