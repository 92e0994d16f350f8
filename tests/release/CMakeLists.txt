foreach(release a206799 dcf94a3 c657023)
  add_executable(host_${release} host_${release}.c)
  # The lint finds its flags by its name.
  set_target_properties(host_${release} PROPERTIES UNITY_BUILD OFF)
  # The release's header comes before this tree's.
  target_include_directories(host_${release} BEFORE PRIVATE ${release})
  target_link_libraries(host_${release} PRIVATE attnjit::attnjit)
  add_dependencies(host_${release} attnjit_mocks)
endforeach()

include(Pytest)
attnjit_pytest(release)
