attnjit_layer(run USES attnjit_fleet attnjit_frame attnjit_jit attnjit_presets attnjit_runtime)
target_link_libraries(attnjit_run PRIVATE nlohmann_json::nlohmann_json
  $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
target_link_libraries(attnjit_cli PRIVATE attnjit_run)
