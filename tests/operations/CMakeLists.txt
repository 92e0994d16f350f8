add_executable(affine_host affine_host.c)
# The lint finds its flags by its name.
set_target_properties(affine_host PROPERTIES UNITY_BUILD OFF)
target_link_libraries(affine_host PRIVATE attnjit::attnjit)

include(Pytest)
attnjit_pytest(operations)
