include(Pytest)
attnjit_pytest(install)
