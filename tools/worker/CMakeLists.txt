include(Guest)

add_executable(attnjit_worker confinement.cpp main.cpp)
# It takes the C library's names, which no other header may declare beside it.
set_property(SOURCE confinement.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
target_link_options(attnjit_worker PRIVATE
  LINKER:--dynamic-list=${CMAKE_CURRENT_SOURCE_DIR}/exports.list)
set_target_properties(attnjit_worker PROPERTIES OUTPUT_NAME attnjit-worker)
target_link_libraries(attnjit_worker PRIVATE attnjit_jit)
attnjit_guest(attnjit_worker)

include(Install)
attnjit_install(attnjit_worker "${CMAKE_INSTALL_BINDIR}")
attnjit_install(attnjit_cli "${CMAKE_INSTALL_BINDIR}")
install(PROGRAMS $<TARGET_FILE_DIR:attnjit_cli>/prewarm-cache TYPE BIN COMPONENT runtime)
