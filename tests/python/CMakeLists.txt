find_program(ATTNJIT_PYTEST pytest REQUIRED)
set(pytest_options -q -p no:cacheprovider)
add_test(NAME "python: package"
  COMMAND ${ATTNJIT_PYTEST} ${pytest_options} test_package.py test_rocm_dlpack.py)
add_test(NAME "python: wheel" COMMAND ${ATTNJIT_PYTEST} ${pytest_options} test_wheel.py)
set(all_tests "python: package" "python: wheel")

# torch_tests(LABEL FOLDER VERSION) adds the suites that need PyTorch, in an environment of their
# own. With no VERSION, it has the newest.
function(torch_tests label folder version)
  set(python ${CMAKE_COMMAND} -E env TORCH_VERSION=${version}
    ${CMAKE_CURRENT_SOURCE_DIR}/with-torch ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  set(pytest ${python} -m pytest ${pytest_options})
  add_test(NAME "${label}: environment" COMMAND ${python} -c "import torch")
  set_tests_properties("${label}: environment" PROPERTIES
    FIXTURES_SETUP ${folder} RESOURCE_LOCK ${folder})

  set(suites "${label}: torch")
  add_test(NAME "${label}: torch" COMMAND ${pytest}
    --ignore test_package.py --ignore test_wheel.py --ignore-glob "*/test_mock_*" .)
  # The mock drivers stay loaded, so each of these files has a process to itself.
  foreach(name IN ITEMS launches models fallbacks simulated operators products)
    add_test(NAME "${label}: mock ${name}" COMMAND
      ${CMAKE_COMMAND} -E env ATTNJIT_TEST_MOCKS=${PROJECT_BINARY_DIR}/mocks
      ${pytest} test_mock_${name}.py)
    list(APPEND suites "${label}: mock ${name}")
  endforeach()
  set_tests_properties(${suites} PROPERTIES FIXTURES_REQUIRED ${folder})
  set(all_tests ${all_tests} "${label}: environment" ${suites} PARENT_SCOPE)
endfunction()

torch_tests("python" torch-env "")
torch_tests("python, oldest PyTorch" oldest-torch-env 2.4)
set(oldest_tests ${all_tests})
list(FILTER oldest_tests INCLUDE REGEX oldest)
set_tests_properties(${oldest_tests} PROPERTIES LABELS slow)

set(environment
  PYTHONPATH=${PROJECT_BINARY_DIR}/python
  PYTHONDONTWRITEBYTECODE=1
  OMP_NUM_THREADS=1
  CC=${CMAKE_C_COMPILER}
  ATTNJIT_TEST_PREFIX=${ATTNJIT_TOOLCHAIN_HINT})
set_tests_properties(${all_tests} PROPERTIES
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} ENVIRONMENT "${environment}" TIMEOUT 900
  SKIP_RETURN_CODE 77)
