cmake_minimum_required(VERSION 3.25)
project(attnjit VERSION 0.2.0 LANGUAGES C CXX)

option(ATTNJIT_BUILD_TESTS "Build the tests, benchmarks and examples" OFF)
set(ATTNJIT_TOOLCHAIN_HINT "" CACHE PATH "A prefix to search last for hiprtc and NVRTC")

# Most of a file's compile time goes to the headers that all files share, so each target is compiled
# as one unit. Names in unnamed namespaces must then differ within a folder.
option(CMAKE_UNITY_BUILD "Compile the files of a target together" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
add_compile_options(-ffunction-sections -fdata-sections
  -Wall -Wextra -Wno-missing-field-initializers $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
# The assertions in libraries' headers would put those headers' paths into the binaries.
foreach(prefix IN LISTS CMAKE_PREFIX_PATH)
  add_compile_options(-fmacro-prefix-map=${prefix}/=)
endforeach()

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(GNUInstallDirs)
include(Dependencies)
include(Layers)

foreach(layer support cache jit templates runtime tools python)
  add_subdirectory(${layer})
endforeach()
include(Install)

if(ATTNJIT_BUILD_TESTS)
  enable_testing()
  foreach(folder tests bench examples)
    add_subdirectory(${folder})
  endforeach()
endif()
