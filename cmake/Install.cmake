# The installed tree names itself only by relative paths, so it can be moved. The component
# "runtime" has the binaries, and "development" the headers and the package files.
include(CMakePackageConfigHelpers)

# attnjit_install(TARGET FOLDER [install arguments...])
function(attnjit_install target folder)
  cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE absolute)
  file(RELATIVE_PATH to_lib ${absolute} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${to_lib}")
  # Else CMake reserves room in the build's RPATH with empty entries, which mean the current folder.
  set_property(TARGET ${target} PROPERTY BUILD_WITH_INSTALL_RPATH ON)
  if(NOT DEFINED CMAKE_INSTALL_RPATH_USE_LINK_PATH)
    set_property(TARGET ${target} PROPERTY INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
  install(TARGETS ${target} ${ARGN} DESTINATION ${folder} COMPONENT runtime)
endfunction()

function(attnjit_install_package)
  set(component COMPONENT development)
  install(DIRECTORY include/attnjit TYPE INCLUDE ${component})

  # attnjit.h includes dlpack.h, which most systems lack.
  get_target_property(dlpack_folders dlpack::dlpack INTERFACE_INCLUDE_DIRECTORIES)
  find_file(ATTNJIT_DLPACK_HEADER dlpack/dlpack.h HINTS ${dlpack_folders} REQUIRED)
  set(third_party ${CMAKE_INSTALL_INCLUDEDIR}/attnjit/third_party)
  install(FILES ${ATTNJIT_DLPACK_HEADER} DESTINATION ${third_party}/dlpack ${component})
  target_include_directories(attnjit INTERFACE
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}> $<INSTALL_INTERFACE:${third_party}>)

  set(package ${CMAKE_INSTALL_LIBDIR}/cmake/attnjit)
  install(EXPORT attnjit NAMESPACE attnjit:: FILE attnjitConfig.cmake DESTINATION ${package}
    ${component})
  write_basic_package_version_file(attnjitConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/attnjitConfigVersion.cmake DESTINATION ${package}
    ${component})

  file(RELATIVE_PATH to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(attnjit.pc.in attnjit.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/attnjit.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
    ${component})
  install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC ${component})
endfunction()
