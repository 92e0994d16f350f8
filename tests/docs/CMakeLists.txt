# The mock HIP driver again, with the wave simulator behind it, for programs that know of neither.
add_library(simulating_driver SHARED ../mocks/driver.cpp simulate_launches.cpp)
target_include_directories(simulating_driver PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(simulating_driver PRIVATE -fvisibility=default)
target_compile_definitions(simulating_driver PRIVATE SIMULATED_GPU="$<TARGET_FILE:simulated_gpu>")
target_link_libraries(simulating_driver PRIVATE ${CMAKE_DL_LIBS} attnjit_templates)
set_target_properties(simulating_driver PROPERTIES UNITY_BUILD OFF
  OUTPUT_NAME amdhip64 SUFFIX .so.6 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(simulating_driver simulated_gpu mock_hiprtc)

include(Pytest)
attnjit_pytest(docs)
