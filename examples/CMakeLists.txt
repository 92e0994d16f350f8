add_executable(triangle triangle.cpp)
target_link_libraries(triangle PRIVATE attnjit::attnjit ${CMAKE_DL_LIBS})
