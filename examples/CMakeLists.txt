# This folder also builds by itself, against an installed attnjit, as docs/tutorial.md shows.
cmake_minimum_required(VERSION 3.16)
project(attnjit_examples CXX)
if(NOT TARGET attnjit::attnjit)
  find_package(attnjit 0.2 REQUIRED)
endif()

add_executable(triangle triangle.cpp)
target_compile_features(triangle PRIVATE cxx_std_20)
target_link_libraries(triangle PRIVATE attnjit::attnjit ${CMAKE_DL_LIBS})
