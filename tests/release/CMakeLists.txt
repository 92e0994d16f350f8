# The release's header comes before this tree's.
add_executable(released_host host.c)
target_include_directories(released_host BEFORE PRIVATE a206799)
target_link_libraries(released_host PRIVATE attnjit::attnjit)
add_dependencies(released_host attnjit_mocks)

include(Pytest)
attnjit_pytest(release)
