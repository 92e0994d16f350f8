# attnjit_pytest(NAME) registers each test_*.py in the current folder with CTest. The `cli` fixture
# of tests/conftest.py runs the program that this build made.
function(attnjit_pytest name)
  find_program(ATTNJIT_PYTEST pytest REQUIRED)
  file(GLOB scripts CONFIGURE_DEPENDS test_*.py)
  foreach(script IN LISTS scripts)
    cmake_path(GET script STEM stem)
    add_test(NAME "${name}: ${stem}" COMMAND ${ATTNJIT_PYTEST} -q -p no:cacheprovider ${script})
    set_tests_properties("${name}: ${stem}" PROPERTIES TIMEOUT 600
      ENVIRONMENT "ATTNJIT_TEST_CLI=$<TARGET_FILE:attnjit_cli>;PYTHONDONTWRITEBYTECODE=1")
  endforeach()
endfunction()
