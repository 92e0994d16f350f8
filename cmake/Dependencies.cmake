# Finds every library, and names all that are missing at once.
set(missing "")
macro(attnjit_require found debian_package)
  if(NOT ${found})
    list(APPEND missing ${debian_package})
  endif()
endmacro()
macro(attnjit_find_package name debian_package)
  find_package(${name} QUIET)
  attnjit_require(${name}_FOUND ${debian_package})
endmacro()
macro(attnjit_find_module name module debian_package)
  if(PkgConfig_FOUND)
    pkg_check_modules(${name} QUIET IMPORTED_TARGET ${module})
  endif()
  attnjit_require(${name}_FOUND ${debian_package})
endmacro()

find_package(Threads REQUIRED)
attnjit_find_package(PkgConfig pkg-config)
attnjit_find_package(CLI11 libcli11-dev)
attnjit_find_package(dlpack libdlpack-dev)
attnjit_find_package(fmt libfmt-dev)
attnjit_find_package(nlohmann_json nlohmann-json3-dev)
attnjit_find_package(SQLite3 libsqlite3-dev)
attnjit_find_package(ZLIB zlib1g-dev)
attnjit_find_module(pugixml pugixml libpugixml-dev)
attnjit_find_module(xxhash libxxhash libxxhash-dev)
attnjit_find_module(yaml yaml-cpp libyaml-cpp-dev)
attnjit_find_module(zstd libzstd libzstd-dev)
find_path(ATTNJIT_RAPIDJSON_INCLUDE_DIR rapidjson/reader.h)
attnjit_require(ATTNJIT_RAPIDJSON_INCLUDE_DIR rapidjson-dev)
# OpenSSL or Nettle would take the place of the copy that the system's libcurl was built for.
find_library(ATTNJIT_MBEDCRYPTO mbedcrypto)
attnjit_require(ATTNJIT_MBEDCRYPTO libmbedtls-dev)
# libcurl is loaded at run time, so only its headers are needed.
find_path(ATTNJIT_CURL_INCLUDE_DIR curl/curl.h)
attnjit_require(ATTNJIT_CURL_INCLUDE_DIR libcurl4-openssl-dev)

if(missing)
  list(JOIN missing " " missing)
  message(FATAL_ERROR "attnjit needs libraries that are not installed. On Debian or Ubuntu, run\n"
    "  apt install ${missing}\n"
    "Without root, put micromamba, mamba, conda or pixi on PATH: ./dev and pip then fetch them.")
endif()

if(NOT TARGET SQLite3::SQLite3)
  add_library(SQLite3::SQLite3 ALIAS SQLite::SQLite3)
endif()

# A shared C++ library loads the system's libstdc++, which may be too old for the HIP runtime that
# the program loads later. So these two are linked statically where their packages allow it.
find_library(ATTNJIT_yaml_ARCHIVE libyaml-cpp.a PATHS ${yaml_LIBDIR} NO_DEFAULT_PATH)
find_library(ATTNJIT_pugixml_ARCHIVE libpugixml.a PATHS ${pugixml_LIBDIR} NO_DEFAULT_PATH)
foreach(name yaml pugixml)
  if(ATTNJIT_${name}_ARCHIVE)
    set_property(TARGET PkgConfig::${name}
      PROPERTY INTERFACE_LINK_LIBRARIES ${ATTNJIT_${name}_ARCHIVE})
  endif()
endforeach()
