find_program(ATTNJIT_PYTEST pytest REQUIRED)
set(pytest_options -q -p no:cacheprovider)
add_test(NAME "python: package"
  COMMAND ${ATTNJIT_PYTEST} ${pytest_options} test_package.py test_rocm_dlpack.py)
add_test(NAME "python: wheel" COMMAND ${ATTNJIT_PYTEST} ${pytest_options} test_wheel.py)
add_test(NAME "python: torch"
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/with-torch ${CMAKE_CURRENT_BINARY_DIR}/torch-env
          -m pytest ${pytest_options} --ignore test_package.py --ignore test_wheel.py .)

set(environment
  PYTHONPATH=${PROJECT_BINARY_DIR}/python
  PYTHONDONTWRITEBYTECODE=1
  CC=${CMAKE_C_COMPILER}
  ATTNJIT_TEST_PREFIX=${ATTNJIT_TOOLCHAIN_HINT})
set_tests_properties("python: package" "python: wheel" "python: torch" PROPERTIES
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} ENVIRONMENT "${environment}" TIMEOUT 900
  SKIP_RETURN_CODE 77)
