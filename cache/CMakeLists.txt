attnjit_layer(cache USES attnjit_support)
target_link_libraries(attnjit_cache PRIVATE SQLite3::SQLite3 PkgConfig::xxhash PkgConfig::zstd)
