attnjit_layer(presets USES attnjit_jobs attnjit_templates)
# The presets of a model that attnjit patches are in that model's folder.
file(GLOB sources CONFIGURE_DEPENDS
  data/*.yaml ${PROJECT_SOURCE_DIR}/python/attnjit/_models/*/presets/*.yaml)
set(presets "")
foreach(source IN LISTS sources)
  cmake_path(GET source FILENAME name)
  configure_file(${source} data/${name} COPYONLY)
  list(APPEND presets ${CMAKE_CURRENT_BINARY_DIR}/data/${name})
endforeach()
list(SORT presets)
attnjit_embed(attnjit_presets preset_files ${CMAKE_CURRENT_BINARY_DIR}/data ${presets})
target_link_libraries(attnjit_cli PRIVATE attnjit_presets)
