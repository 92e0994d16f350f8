find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB commands CONFIGURE_DEPENDS commands/*.cpp)
add_executable(attnjit_cli main.cpp ${commands})
set_target_properties(attnjit_cli PROPERTIES OUTPUT_NAME attnjit)
target_compile_definitions(attnjit_cli PRIVATE ATTNJIT_VERSION="${PROJECT_VERSION}")
target_link_libraries(attnjit_cli PRIVATE CLI11::CLI11)
foreach(layer support cache jit templates runtime)
  if(TARGET attnjit_${layer})
    target_link_libraries(attnjit_cli PRIVATE attnjit_${layer})
  endif()
endforeach()
# Optimising CLI11 triples this file's compile time, for code that runs once.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
add_custom_command(TARGET attnjit_cli POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E create_symlink attnjit $<TARGET_FILE_DIR:attnjit_cli>/prewarm-cache)

# Each folder that holds a library for the commands links it to attnjit_cli.
file(GLOB parts CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(part IN LISTS parts)
  cmake_path(GET part PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()

if(TARGET attnjit_worker)
  add_dependencies(attnjit_cli attnjit_worker)
endif()
