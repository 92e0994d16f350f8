include(Pytest)
attnjit_pytest(cli)
