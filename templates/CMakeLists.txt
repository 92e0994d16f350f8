attnjit_layer(templates USES attnjit_support)
file(GLOB operations CONFIGURE_DEPENDS ops/*/*.cpp diffusion/*.cpp gemm/*.cpp pair/*.cpp
  projection/*.cpp)
target_sources(attnjit_templates PRIVATE ${operations})
if(ATTNJIT_BUILD_TESTS)
  target_compile_definitions(attnjit_templates PUBLIC ATTNJIT_BUILD_TESTS)
endif()
file(GLOB kernel_files CONFIGURE_DEPENDS device/*.hpp arch/*/*.hpp tile/*.hpp
  pipeline/*.hpp diffusion/kernels/*.hpp gemm/kernels/*.hpp ops/*/kernels/*.hpp pair/kernels/*.hpp
  projection/kernels/*.hpp)
attnjit_embed(attnjit_templates kernel_files ${PROJECT_SOURCE_DIR} ${kernel_files})

add_subdirectory(check)
