include(Pytest)
attnjit_pytest(jobs)
