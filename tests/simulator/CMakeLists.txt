# Kernels are built for the host by clang++, whose vector extensions they use. Programs that load
# them link clang's sanitizer runtime, and are not instrumented themselves.
find_program(ATTNJIT_CLANG NAMES clang++ REQUIRED)
execute_process(COMMAND ${ATTNJIT_CLANG} --print-resource-dir
  OUTPUT_VARIABLE resources OUTPUT_STRIP_TRAILING_WHITESPACE)
find_library(ATTNJIT_ASAN NAMES libclang_rt.asan-x86_64.so libclang_rt.asan.so REQUIRED
  PATHS ${resources}/lib PATH_SUFFIXES linux x86_64-unknown-linux-gnu x86_64-pc-linux-gnu
  NO_DEFAULT_PATH)
cmake_path(GET ATTNJIT_ASAN PARENT_PATH asan_folder)

add_library(attnjit_simulator OBJECT block.cpp bulk_copies.cpp instructions.cpp simulator.cpp)
target_include_directories(attnjit_simulator PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(attnjit_simulator PUBLIC attnjit_selftest attnjit_cache)
# The sanitizer must be the first library that a program loads.
target_link_options(attnjit_simulator INTERFACE
  -rdynamic LINKER:--no-as-needed ${ATTNJIT_ASAN} LINKER:-rpath,${asan_folder})
set_source_files_properties(instructions.cpp PROPERTIES COMPILE_OPTIONS "-O3;-march=x86-64-v3")
set_source_files_properties(simulator.cpp PROPERTIES COMPILE_DEFINITIONS
  "ATTNJIT_CLANG=\"${ATTNJIT_CLANG}\";ATTNJIT_PRELUDE_DIR=\"${CMAKE_CURRENT_SOURCE_DIR}/prelude\";ATTNJIT_SIMULATOR_CACHE=\"${PROJECT_BINARY_DIR}/simulated\"")

add_executable(simulate simulate.cpp)
target_link_libraries(simulate PRIVATE attnjit_simulator)

# Runs what a mock driver is asked to launch, in a process with no sanitizer, such as Python.
add_library(simulated_gpu SHARED simulated_gpu.cpp $<TARGET_OBJECTS:attnjit_simulator>)
target_include_directories(simulated_gpu PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(simulated_gpu PRIVATE attnjit_checks attnjit_cache)
set_target_properties(simulated_gpu PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

attnjit_test(simulator USES attnjit_simulator)
