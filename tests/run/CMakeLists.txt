include(Pytest)
attnjit_pytest(run)
