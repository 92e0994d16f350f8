set(environment
  PYTHONPATH=${PROJECT_BINARY_DIR}/python:${PROJECT_SOURCE_DIR}/bench
  PYTHONDONTWRITEBYTECODE=1
  OMP_NUM_THREADS=1
  ATTNJIT_TEST_CLI=$<TARGET_FILE:attnjit_cli>)
add_test(NAME "startup: real models"
  COMMAND ${PROJECT_SOURCE_DIR}/tests/python/with-torch ${PROJECT_BINARY_DIR}/tests/python/torch-env
    -m pytest -q -p no:cacheprovider .)
# Its cost makes it start early, so that it does not run alone at the end.
set_tests_properties("startup: real models" PROPERTIES COST 100 LABELS slow
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} ENVIRONMENT "${environment}" TIMEOUT 1200
  RESOURCE_LOCK torch-env SKIP_RETURN_CODE 77)
