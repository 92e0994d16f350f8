"""`tune` and `bench` with the real compiler, on a mock driver that can attend to one key."""

import shutil
from pathlib import Path

import pytest

CALL = ["--calls", "single", "--lengths", "1", "--mask", "none", "--milliseconds", "0"]
SIGNATURE = "heads=16 head_dim=24 queries=1 keys=1 bias=bf16 shared_bias=0"
INSPECT = ["inspect", "--arch", "gfx942", "--call", SIGNATURE]


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    return tmp_path_factory.mktemp("node")


@pytest.fixture
def gpu(cli, node):
    """The program, with a cache that holds every candidate's kernel and no tuned tile."""
    lib = node / "lib"
    cli.env |= {"MOCK_COPY": str(16 * 24 * 2)}
    if not lib.exists():
        lib.mkdir()
        compiler = Path(cli.json("doctor", "--cache-dir", node / "unused")["rocm"]["compiler"])
        for file in [*compiler.parent.glob("libhiprtc*"), *compiler.parent.glob("libamd_comgr*")]:
            (lib / file.name).symlink_to(file)
        shutil.copy(cli.program.parent.parent / "mocks/libamdhip64.so.6", lib)
        (lib / "version").write_text("60342134")
    cli.env["ATTNJIT_ROCM_PATH"] = str(node)
    if not (node / "cache").exists():
        cli("tune", *CALL, "--kernels", "forward", "--dry-run", "--cache-dir", node / "cache")
    shutil.copytree(node / "cache", cli.cache_dir)
    return cli


def tune(gpu, *args, **options):
    (result,) = gpu.json("tune", *CALL, "--kernels", "forward", *args, **options)["results"]
    return result


def tiles(gpu):
    return [candidate["tile"] for candidate in tune(gpu, "--dry-run")["candidates"]]


def test_tune_keeps_the_built_in_tile_if_none_is_faster(gpu):
    result = tune(gpu)
    assert len(result["candidates"]) > 2
    assert {candidate["milliseconds"] for candidate in result["candidates"]} == {1}
    assert result["best"] == result["candidates"][0]["tile"] == gpu.json(*INSPECT)["tile"]


def test_the_fastest_tile_is_stored_and_then_used(gpu):
    built_in, _, fast, *_ = tiles(gpu)
    gpu.env["MOCK_FAST"] = fast
    assert tune(gpu, "--dry-run")["best"] == fast
    assert gpu.json(*INSPECT)["tile"] == built_in

    (line,) = [line for line in gpu("tune", *CALL).stdout.splitlines() if line.startswith(fast)]
    assert line.split()[1:3] == ["0.5000", "2.000"] and line.endswith("best, stored")
    (result,) = gpu.json("bench", *CALL)["results"]
    (tuned,) = [kernel for kernel in result["kernels"] if kernel["tuned"]]
    assert (tuned["tile"], tuned["milliseconds"]) == (fast, 0.5)


def test_tune_goes_on_from_a_winner(gpu):
    first = tiles(gpu)
    result = tune(gpu, env={"MOCK_FAST": first[2]})
    tried = [candidate["tile"] for candidate in result["candidates"]]
    assert tried[: len(first)] == first and len(set(tried)) == len(tried) > len(first)
    assert (result["best"], result["finished"]) == (first[2], True)


def test_tune_stores_nothing_if_times_are_noisy(gpu):
    done = gpu("tune", *CALL, env={"MOCK_SLOWING": "forward", "MOCK_FAST": tiles(gpu)[1]})
    assert "too noisy" in done.stderr and "stored" not in done.stdout
    assert "tuning of" not in gpu("cache", "list").stdout


def test_a_preset_is_tuned_from_where_it_was_left(gpu):
    built_in, other, *rest = tiles(gpu)
    (gpu.folder / "mine.yaml").write_text("calls: [{heads: 16, head_dim: 24, bias: per-row}]")
    command = "tune", "--preset", "mine.yaml", *CALL[2:]
    assert gpu.json(*command, "--seconds", 0)["open"] == 1
    assert gpu.json(*command, "--tiles", other)["open"] == 1
    wrong = {"MOCK_FAST": rest[0], "MOCK_IDLE": rest[0]}
    (result,) = gpu.json(*command, env=wrong, status=1)["results"]
    assert result["best"] == built_in
    assert [candidate["tile"] for candidate in result["candidates"]] == [built_in, *rest]
    last = gpu.json(*command)
    assert (last["results"], last["finished"], last["open"]) == ([], 1, 0)


def test_a_tile_to_start_from_is_stored_untimed(gpu):
    other = tiles(gpu)[1]
    gpu("tune", *CALL, "--start-from", other, "--seconds", 0)
    assert gpu.json(*INSPECT)["tile"] == other


def test_bench_ends_in_a_report(gpu):
    other = tiles(gpu)[1]
    gpu("tune", *CALL, "--start-from", other, "--seconds", 0)
    _, report, end = gpu("bench", *CALL).stdout.split("```")
    assert end == "\n" and "Mock AMD GPU (gfx942" in report and "HIP 6.3.42134" in report
    (kernel,) = [line.split() for line in report.splitlines() if other in line]
    assert kernel[:5] == ["single", "1", "forward", other, "1.000"] and kernel[-1] == "tuned"


def test_a_fast_tile_with_a_wrong_result_is_reported_and_loses(gpu):
    built_in, wrong, *_ = tiles(gpu)
    result = tune(gpu, env={"MOCK_FAST": wrong, "MOCK_IDLE": wrong}, status=1)
    assert result["best"] == built_in
    assert result["candidates"][1]["error"].startswith("WRONG: ")


def test_a_tuned_tile_outlives_a_change_of_the_source(gpu):
    fast = tiles(gpu)[1]
    tune(gpu, env={"MOCK_FAST": fast})
    before = gpu.json(*INSPECT, "--source")

    # The next release, in which one blank of the kernel's text has become a tab.
    program = gpu.program.read_bytes()
    lines = (line.encode() for line in before["source"].splitlines() if line.endswith(";"))
    line = next(line for line in lines if b" = " in line and program.count(line) == 1)
    shutil.copy(gpu.program.with_name("attnjit-worker"), gpu.folder)
    gpu.program = Path(shutil.copy(gpu.program, gpu.folder))
    gpu.program.write_bytes(program.replace(line, line.replace(b" = ", b"\t= ")))

    after = gpu.json(*INSPECT)
    assert after["key"] != before["key"]
    assert after["tile"] == before["tile"] == fast


def test_bench_counts_every_kernel_of_a_call(gpu):
    report = gpu.json("bench", *CALL, env={"MOCK_FAST": "attnjit_forward"})
    assert report["device"]["name"] == "Mock AMD GPU"
    (result,) = report["results"]
    assert (result["call"], result["heads"], result["head_dim"]) == ("single", 16, 24)
    assert (result["error"], result["failures"]) == (pytest.approx(0, abs=1e-12), [])
    kernels = result["kernels"]
    times = [0.5 if "attnjit_forward" in kernel["kernel"] else 1 for kernel in kernels]
    assert [kernel["milliseconds"] for kernel in kernels] == times and len(times) > 1
    assert all(kernel["vgprs"] > 0 for kernel in kernels)
    assert result["milliseconds"] == result["generic_milliseconds"] == sum(times)
    assert result["teraflops"] == pytest.approx(4 * 16 * 24 / sum(times) / 1e9)
    assert f"forward  {len(kernels):.4f}" in gpu("bench", *CALL).stdout


def test_a_gpu_that_slows_down_does_not_count_against_the_generic_kernels(gpu):
    (result,) = gpu.json("bench", *CALL, env={"MOCK_SLOWING": "attnjit"})["results"]
    one_call_later = 1.02 ** len(result["kernels"])
    assert result["generic_milliseconds"] == pytest.approx(one_call_later * result["milliseconds"])


def test_bench_fails_if_only_the_generic_kernels_are_wrong(gpu):
    assert (
        "FAIL single at 1: out"
        in gpu("bench", *CALL, env={"MOCK_IDLE": "generic"}, status=1).stdout
    )


def test_without_a_writable_home_only_commands_whose_job_is_to_store_fail(gpu):
    (gpu.folder / "file").touch()
    (gpu.folder / "tmp").mkdir()
    gpu.env |= {"HOME": gpu.folder / "file/home", "TMPDIR": gpu.folder / "tmp"}
    gpu.env |= {"ATTNJIT_CACHE_DIR": None, "XDG_CACHE_HOME": None}
    tuning = ["tune", *CALL, "--kernels", "forward", "--tiles", gpu.json(*INSPECT)["tile"]]
    assert gpu.json("bench", *CALL)["results"]
    assert gpu.json(*tuning, "--dry-run")["results"]
    # The mock cannot compute this case, but it must be compiled and run.
    case = ["selftest", "--filter", "dim/1", "--tier", "small", "--skip", "backward"]
    (result,) = gpu.json(*case, "--variants", "generic", status=1)["cases"]
    assert result["failures"][0].startswith("out ")
    for storing in tuning, [*case, "--compile-for", "gfx942"]:
        assert "cannot create" in gpu(*storing, status=1).stderr
