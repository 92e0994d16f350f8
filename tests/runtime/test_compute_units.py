"""The commands on a GPU that is smaller than its target's usual one, and so plans other tiles.

The mock computes nothing, so a product that gets as far as its launch is found to be wrong.
"""

import pytest

GEMM = "--calls", "gemm", "--lengths", 77, "--milliseconds", 0
CASE = "selftest", "--filter", "gemm/nt/m384", "--variants", "generic"


@pytest.fixture
def lib(cli):
    cli.env["MOCK_COMPUTE_UNITS"] = 20
    return cli.install_mock_rocm()


def assert_launched(selftest):
    assert selftest["device"]["compute_units"] == 20 and selftest["cases"]
    assert all(case["failures"][0].startswith("out ") for case in selftest["cases"])


def test_selftest_runs_its_cases(cli, lib):
    assert_launched(cli.json(*CASE, status=1))


def test_kernels_compiled_for_the_target_serve_it(cli, lib):
    cli(*CASE, "--compile-for", "gfx942")
    (lib / "crash").touch()
    assert_launched(cli.json(*CASE, status=1))


def test_bench_checks_its_call(cli, lib):
    assert cli.json("bench", *GEMM, status=1)["failures"][0].startswith("gemm at 77: out ")


def test_tune_checks_its_call(cli, lib):
    assert "wrong before any tuning: out " in cli("tune", *GEMM, status=1).stderr
