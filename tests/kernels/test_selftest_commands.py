"""selftest, bench and tune, where there is no GPU, and on a mock driver that runs no kernel."""

import pytest

TINY_CALL = ["--calls", "single", "--lengths", "8", "--heads", "1", "--milliseconds", "0"]


@pytest.fixture
def idle_gpu(cli):
    """The mock's GPU accepts every launch and computes nothing."""
    cli.install_mock_rocm()


def names(cli, *args):
    return [case["name"] for case in cli.json("selftest", "--list", *args)["cases"]]


def test_each_tier_holds_the_one_before(cli):
    small, default, large = (set(names(cli, "--tier", t)) for t in ("small", "default", "large"))
    assert small < default < large
    assert {f"length/{n}" for n in (1, 16, 17, 63, 64, 65, 76)} <= small
    assert {f"dim/{d}" for d in range(1, 129)} | {"large/3000"} <= large


def test_filters_match_whole_parts_of_a_name(cli):
    chosen = names(cli, "--filter", "length/1", "--skip", "many-rows")
    assert chosen == ["length/1", "backward/length/1"]
    assert "no case" in cli("selftest", "--filter", "lengt", status=2).stderr


def test_shards_cover_every_case_once(cli):
    assert [name for i in range(3) for name in names(cli, "--shard", f"{i}/3")] == names(cli)


def test_kernels_compile_ahead_for_a_gpu_that_is_not_here(cli):
    args = ["selftest", "--compile-for", "gfx942", "--filter", "dim/1", "--tier", "small"]
    args += ["--skip", "backward", "--variants", "generic"]
    assert cli.json(*args) == {"cases": 1, "compiled": 2}
    assert cli.json(*args)["compiled"] == 0


def test_selftest_fails_on_a_gpu_that_computes_nothing(cli, idle_gpu):
    report = cli.json("selftest", "--filter", "length/17", status=1)
    assert (report["passed"], report["failed"]) == (0, 4)
    assert "out was not written" in report["cases"][0]["failures"][0]


def test_selftest_skips_what_does_not_fit_and_does_not_call_that_a_pass(cli, idle_gpu):
    report = cli.json("selftest", "--tier", "large", "--filter", "large/3000", status=1)
    assert (report["passed"], report["failed"], report["skipped"]) == (0, 0, 3)
    assert "device memory" in report["cases"][0]["reason"]


def test_tune_stores_nothing_where_results_are_wrong(cli, idle_gpu):
    assert "wrong before any tuning" in cli("tune", *TINY_CALL, status=1).stderr
    assert "tile" not in cli("cache", "list").stdout


@pytest.mark.parametrize(
    "args, cause",
    [
        (["selftest", "--device", "99"], "no device 99"),
        (["bench", "--lengths", "12x"], "12x"),
        (["bench", "--calls", "square"], "square"),
        (["tune", "--tiles", "w4"], "not a tile"),
    ],
)
def test_bad_usage_names_its_cause(cli, idle_gpu, args, cause):
    assert cause in cli(*args, status=2).stderr
