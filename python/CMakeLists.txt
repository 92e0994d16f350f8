# Makes the package importable from the build tree, with PYTHONPATH=build/python.
set(package ${CMAKE_CURRENT_BINARY_DIR}/attnjit)
file(MAKE_DIRECTORY ${package}/_native)
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/attnjit attnjit/*.py)
foreach(entry IN LISTS entries ITEMS torch py.typed)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/attnjit/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/_native/bin SYMBOLIC)
file(CREATE_LINK ${CMAKE_LIBRARY_OUTPUT_DIRECTORY} ${package}/_native/lib SYMBOLIC)
