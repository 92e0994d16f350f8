attnjit_test(fleet USES attnjit_fleet)

include(Pytest)
attnjit_pytest(fleet)
