find_package(Catch2 3 REQUIRED)
include(Catch)

# attnjit_test(NAME [USES target...]) builds the current folder's *_test.cpp files as one Catch2
# program. They are compiled without optimisation, which keeps CI short.
function(attnjit_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" USES)
  file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
  add_executable(${name}_test ${sources})
  target_compile_options(${name}_test PRIVATE -O0)
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_test PRIVATE Catch2::Catch2WithMain ${arg_USES})
  # Catch2 was built against a newer libstdc++ than the compiler links with.
  target_link_options(${name}_test PRIVATE LINKER:--allow-shlib-undefined)
  catch_discover_tests(${name}_test TEST_PREFIX "${name}: " PROPERTIES TIMEOUT 600)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
