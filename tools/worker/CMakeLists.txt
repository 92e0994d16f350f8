include(Guest)

add_executable(attnjit_worker main.cpp)
set_target_properties(attnjit_worker PROPERTIES OUTPUT_NAME attnjit-worker)
target_link_libraries(attnjit_worker PRIVATE attnjit_jit)
attnjit_guest(attnjit_worker)

include(Install)
attnjit_install(attnjit_worker "${CMAKE_INSTALL_BINDIR}")
attnjit_install(attnjit_cli "${CMAKE_INSTALL_BINDIR}")
install(PROGRAMS $<TARGET_FILE_DIR:attnjit_cli>/prewarm-cache TYPE BIN COMPONENT runtime)
