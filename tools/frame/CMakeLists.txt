attnjit_layer(frame USES attnjit_support)
target_include_directories(attnjit_frame SYSTEM PUBLIC ${ATTNJIT_RAPIDJSON_INCLUDE_DIR})
target_link_libraries(attnjit_cli PRIVATE attnjit_frame)
