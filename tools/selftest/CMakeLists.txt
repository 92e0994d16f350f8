attnjit_layer(selftest USES attnjit_templates attnjit_presets)
file(GLOB checks CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/templates/ops/*/check/*.cpp
  ${PROJECT_SOURCE_DIR}/templates/pair/check/*.cpp)
target_sources(attnjit_selftest PRIVATE ${checks})
# The float64 references need their loops vectorised. The catalogues run once.
set(references ${checks})
list(FILTER references INCLUDE REGEX "/reference.cpp$")
set_source_files_properties(${references} PROPERTIES COMPILE_OPTIONS -O3)
list(FILTER checks INCLUDE REGEX "/cases.cpp$")
set_source_files_properties(${checks} PROPERTIES COMPILE_OPTIONS -O0)
