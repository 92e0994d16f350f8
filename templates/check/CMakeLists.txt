# The harness, and the operations' cases that use it. libattnjit holds neither.
file(GLOB checks CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/templates/ops/*/check/*.cpp
  ${PROJECT_SOURCE_DIR}/templates/projection/check/*.cpp
  ${PROJECT_SOURCE_DIR}/templates/pair/check/*.cpp ${PROJECT_SOURCE_DIR}/templates/diffusion/check/*.cpp)
file(GLOB harness CONFIGURE_DEPENDS *.cpp)
add_library(attnjit_checks STATIC ${harness} ${checks})
target_link_libraries(attnjit_checks PUBLIC attnjit_templates)
# The float64 references need their loops vectorised. The catalogues run once.
set(references ${checks} ${harness})
list(FILTER references INCLUDE REGEX "/(reference|algebra).cpp$")
set_source_files_properties(${references} PROPERTIES COMPILE_OPTIONS -O3)
list(FILTER checks INCLUDE REGEX "/cases.cpp$")
set_source_files_properties(${checks} PROPERTIES COMPILE_OPTIONS -O0)
