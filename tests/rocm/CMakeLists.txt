# The test_*.py files need no second ROCm. `./dev rocm` runs the check_*.py files.
include(Pytest)
attnjit_pytest(rocm)
