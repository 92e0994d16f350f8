# Modules that lie beside the package, so that importing them loads nothing else.
set(modules _attnjit_config.py attnjit/_startup/_attnjit_hook.py)

if(SKBUILD_STATE STREQUAL wheel)
  install(FILES attnjit.pth ${modules} DESTINATION ${SKBUILD_PLATLIB_DIR})
  return()
endif()

# Makes the package importable from the build tree, with PYTHONPATH=build/python.
set(package ${CMAKE_CURRENT_BINARY_DIR}/attnjit)
file(MAKE_DIRECTORY ${package}/_native)
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/attnjit attnjit/*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/attnjit/${entry} ${package}/${entry} SYMBOLIC)
endforeach()

if(NOT SKBUILD)
  file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/_native/bin SYMBOLIC)
  file(CREATE_LINK ${CMAKE_LIBRARY_OUTPUT_DIRECTORY} ${package}/_native/lib SYMBOLIC)
  return()
endif()

# An editable install puts this folder on Python's path. It gets the wheel's native tree, since the
# environment that built the binaries may be a temporary one.
foreach(module IN LISTS modules)
  cmake_path(GET module FILENAME name)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${module} ${CMAKE_CURRENT_BINARY_DIR}/${name} SYMBOLIC)
endforeach()
file(READ attnjit.pth hook)
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/attnjit.pth "${CMAKE_CURRENT_BINARY_DIR}\n${hook}")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/attnjit.pth DESTINATION ${SKBUILD_PLATLIB_DIR})
# The rules of cmake/Install.cmake run after this one.
install(CODE "
  file(REMOVE_RECURSE \"${package}/_native\")
  set(CMAKE_INSTALL_PREFIX \"${package}/_native\")")
