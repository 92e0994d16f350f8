attnjit_layer(fleet USES attnjit_cache)
target_include_directories(attnjit_fleet SYSTEM PRIVATE ${ATTNJIT_CURL_INCLUDE_DIR})
target_link_libraries(attnjit_fleet PRIVATE
  nlohmann_json::nlohmann_json PkgConfig::pugixml ${ATTNJIT_MBEDCRYPTO})
target_link_libraries(attnjit_cli PRIVATE attnjit_fleet)
