attnjit_layer(jobs USES attnjit_frame attnjit_templates ZLIB::ZLIB PkgConfig::yaml)
attnjit_embed(attnjit_jobs ccd_files ${CMAKE_CURRENT_SOURCE_DIR}/data
  ${CMAKE_CURRENT_SOURCE_DIR}/data/ccd_atoms.txt)
target_link_libraries(attnjit_cli PRIVATE attnjit_jobs)
