attnjit_test(fleet USES attnjit_fleet)
# Catch2 was built with a newer libstdc++ than the compiler's, and finds that one at run time.
target_link_options(fleet_test PRIVATE LINKER:--allow-shlib-undefined)

include(Pytest)
attnjit_pytest(fleet)
