attnjit_layer(selftest USES attnjit_templates)
# The float64 reference needs its loops vectorised. The catalogue runs once.
set_source_files_properties(reference.cpp PROPERTIES COMPILE_OPTIONS -O3)
set_source_files_properties(cases.cpp PROPERTIES COMPILE_OPTIONS -O0)
target_link_libraries(attnjit_cli PRIVATE attnjit_selftest)
