# The installed tree names itself only by relative paths, and carries the libraries that did not come
# from the system, so it can be moved. A wheel holds the same tree. The component "runtime" has the
# binaries, and "development" the headers and the package files.
include(CMakePackageConfigHelpers)

# ---- runtime ----

set(carried ${CMAKE_INSTALL_LIBDIR}/attnjit)
file(RELATIVE_PATH bin_to_carried ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/attnjit)
set(library_rpath $ORIGIN/attnjit ${CMAKE_INSTALL_RPATH})
set(program_rpath $ORIGIN/${bin_to_carried} ${CMAKE_INSTALL_RPATH})
set_property(TARGET attnjit PROPERTY INSTALL_RPATH ${library_rpath})
set_property(TARGET attnjit_cli PROPERTY INSTALL_RPATH ${program_rpath})
# The build's own search paths are added for the build tree, and Carry.cmake takes them out. Left to
# CMake, it would reserve room for that with empty entries, which mean the current folder.
set_target_properties(attnjit attnjit_cli PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS attnjit EXPORT attnjit COMPONENT runtime)
install(TARGETS attnjit_cli attnjit_worker COMPONENT runtime)
if(SKBUILD)
  find_program(patchelf patchelf REQUIRED NO_CACHE)
else()
  install(PROGRAMS $<TARGET_FILE_DIR:attnjit_cli>/prewarm-cache TYPE BIN COMPONENT runtime)
endif()
configure_file(${CMAKE_CURRENT_LIST_DIR}/Carry.cmake.in Carry.cmake.in @ONLY)
file(GENERATE OUTPUT Carry.cmake INPUT ${PROJECT_BINARY_DIR}/Carry.cmake.in)
install(SCRIPT ${PROJECT_BINARY_DIR}/Carry.cmake COMPONENT runtime)

if(NOT SKBUILD)  # a wheel has them in its metadata
  install(FILES LICENSE TYPE DOC COMPONENT runtime)
  install(DIRECTORY licenses TYPE DOC COMPONENT runtime)
endif()

# ---- development ----

install(DIRECTORY runtime/include/attnjit TYPE INCLUDE COMPONENT development)

# attnjit.h includes dlpack.h, which most systems lack.
get_target_property(dlpack_folders dlpack::dlpack INTERFACE_INCLUDE_DIRECTORIES)
find_file(ATTNJIT_DLPACK_HEADER dlpack/dlpack.h HINTS ${dlpack_folders} REQUIRED)
set(third_party ${CMAKE_INSTALL_INCLUDEDIR}/attnjit/third_party)
install(FILES ${ATTNJIT_DLPACK_HEADER} DESTINATION ${third_party}/dlpack COMPONENT development)
target_include_directories(attnjit INTERFACE
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}> $<INSTALL_INTERFACE:${third_party}>)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/attnjit)
install(EXPORT attnjit NAMESPACE attnjit:: FILE attnjitConfig.cmake DESTINATION ${package}
  COMPONENT development)
write_basic_package_version_file(attnjitConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/attnjitConfigVersion.cmake DESTINATION ${package}
  COMPONENT development)

file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(runtime/attnjit.pc.in attnjit.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/attnjit.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
  COMPONENT development)
