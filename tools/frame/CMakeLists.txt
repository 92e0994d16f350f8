attnjit_layer(frame USES attnjit_support nlohmann_json::nlohmann_json)
target_link_libraries(attnjit_cli PRIVATE attnjit_frame)
