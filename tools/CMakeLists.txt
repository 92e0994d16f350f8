file(GLOB commands CONFIGURE_DEPENDS commands/*.cpp)
add_executable(attnjit_cli ${commands})
set_target_properties(attnjit_cli PROPERTIES OUTPUT_NAME attnjit)
target_compile_definitions(attnjit_cli PRIVATE ATTNJIT_VERSION="${PROJECT_VERSION}")
target_link_libraries(attnjit_cli PRIVATE attnjit_runtime CLI11::CLI11 nlohmann_json::nlohmann_json)
# Optimising CLI11 triples the compile time, and the commands only parse and print.
target_compile_options(attnjit_cli PRIVATE -O0)
# A shared yaml-cpp exchanges streams and exceptions with the program, so both need one libstdc++.
if(ATTNJIT_yaml_ARCHIVE)
  include(Guest)
  attnjit_guest(attnjit_cli)
endif()
add_custom_command(TARGET attnjit_cli POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E create_symlink attnjit $<TARGET_FILE_DIR:attnjit_cli>/prewarm-cache)

# Each folder that holds a library for the commands links it to attnjit_cli.
file(GLOB parts CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(part IN LISTS parts)
  cmake_path(GET part PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
add_dependencies(attnjit_cli attnjit_worker)
