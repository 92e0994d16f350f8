set(python ${CMAKE_CURRENT_SOURCE_DIR}/with-jax ${CMAKE_CURRENT_BINARY_DIR}/jax-env)
add_test(NAME "jax: environment" COMMAND ${python} -c "import jax")
set_tests_properties("jax: environment" PROPERTIES FIXTURES_SETUP jax-env)
add_test(NAME "jax: all" COMMAND ${python} -m pytest -q -p no:cacheprovider .)
set_tests_properties("jax: all" PROPERTIES FIXTURES_REQUIRED jax-env)

set(environment
  PYTHONPATH=${PROJECT_BINARY_DIR}/python
  OMP_NUM_THREADS=1
  CXX=${CMAKE_CXX_COMPILER}
  ATTNJIT_TEST_CLI=$<TARGET_FILE:attnjit_cli>
  ATTNJIT_TEST_PREFIX=${ATTNJIT_TOOLCHAIN_HINT})
set_tests_properties("jax: environment" "jax: all" PROPERTIES
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} ENVIRONMENT "${environment}" TIMEOUT 1200
  SKIP_RETURN_CODE 77)
