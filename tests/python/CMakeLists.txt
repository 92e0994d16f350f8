find_program(ATTNJIT_PYTEST pytest REQUIRED)
set(pytest_options -q -p no:cacheprovider)
add_test(NAME "python: package"
  COMMAND ${ATTNJIT_PYTEST} ${pytest_options} test_package.py test_rocm_dlpack.py)
add_test(NAME "python: wheel" COMMAND ${ATTNJIT_PYTEST} ${pytest_options} test_wheel.py)
set(with_torch ${CMAKE_CURRENT_SOURCE_DIR}/with-torch ${CMAKE_CURRENT_BINARY_DIR}/torch-env
  -m pytest ${pytest_options})
add_test(NAME "python: torch" COMMAND ${with_torch}
  --ignore test_package.py --ignore test_wheel.py --ignore-glob "*/test_mock_*" .)
set(with_mocks ${CMAKE_COMMAND} -E env ATTNJIT_TEST_MOCKS=${PROJECT_BINARY_DIR}/mocks ${with_torch})
add_test(NAME "python: launches" COMMAND ${with_mocks} test_mock_launches.py)
add_test(NAME "python: prewarmed models" COMMAND ${with_mocks} test_mock_models.py)
set(need_torch "python: torch" "python: launches" "python: prewarmed models")
set_tests_properties(${need_torch} PROPERTIES RESOURCE_LOCK torch-env)

set(environment
  PYTHONPATH=${PROJECT_BINARY_DIR}/python
  PYTHONDONTWRITEBYTECODE=1
  CC=${CMAKE_C_COMPILER}
  ATTNJIT_TEST_PREFIX=${ATTNJIT_TOOLCHAIN_HINT})
set_tests_properties("python: package" "python: wheel" ${need_torch} PROPERTIES
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} ENVIRONMENT "${environment}" TIMEOUT 900
  SKIP_RETURN_CODE 77)
