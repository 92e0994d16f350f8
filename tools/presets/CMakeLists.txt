attnjit_layer(presets USES attnjit_jobs attnjit_templates)
file(GLOB presets CONFIGURE_DEPENDS data/*.yaml)
attnjit_embed(attnjit_presets preset_files ${CMAKE_CURRENT_SOURCE_DIR}/data ${presets})
target_link_libraries(attnjit_cli PRIVATE attnjit_presets)
