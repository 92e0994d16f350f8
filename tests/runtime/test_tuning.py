"""Jobs that tune themselves, on the mock driver's gfx942 with tuning_job.cpp's made-up times.

The times are seeded. Which launches the tuner's thread gets to time is not, so each job is long
enough to leave its assertions a wide margin.
"""

import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

CORE = {"layers": 1, "scale": 3}  # one kernel, which takes a job 3 s

SPILLING = """
extern "C" __global__ void spills(float* data, int index) {
  volatile float many[1000];
  for (int i = 0; i < index; ++i) many[i] = data[i];
  *data = many[index / 2];
}"""


class Node:
    def __init__(self, cli):
        self.cli = cli
        self.lib = cli.install_mock_rocm()
        cli.env["ATTNJIT_ON_MISS"] = "block"
        self.seed = 0

    def command(self, **options):
        self.seed += 1
        words = (f"{name}={value}" for name, value in {"seed": self.seed, **options}.items())
        return [str(self.cli.program.with_name("tuning_job")), *words]

    def job(self, env=(), status=0, remote=None, **options):
        command = self.command(**options)
        if remote:
            command = [self.cli.program, "run", "--remote", remote, "--", *command]
        env = {name: str(value) for name, value in {**self.cli.env, **dict(env)}.items()}
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=500)
        assert done.returncode == status, done.stderr
        assert remote or not done.stderr
        report = {name: float(value) for name, value in map(str.split, done.stdout.splitlines())}
        assert report.get("waits", 0) == report.get("spoiled_captures", 0) == 0
        return report

    def compiles(self):
        log = self.lib / "compiles"
        return len(log.read_text().splitlines()) if log.exists() else 0

    def values(self):
        entries = self.cli.json("cache", "list")["entries"]
        return [entry["name"] for entry in entries if entry["kind"] == "value"]


@pytest.fixture
def node(cli):
    return Node(cli)


def assert_converged(reports):
    assert reports[0]["first_block_over_fastest"] >= 1.25
    assert reports[-1]["last_block_over_fastest"] <= 1.03
    assert all(report["job_over_built_in"] <= 1.02 for report in reports)


@pytest.mark.parametrize(
    "conditions",
    [
        {},
        {"noise": 0.04, "stalls": 0.02},
        CORE | {"chunked": 1},
        CORE | {"masked": 0.3, "blocks": 2880},
        CORE | {"threads": 4},
    ],
    ids=["calm", "noisy", "two row counts", "two masks", "four streams"],
)
def test_five_jobs_find_the_fastest_tiles(node, conditions):
    assert_converged([node.job(**conditions) for _ in range(5)])


def test_jobs_of_other_lengths_go_on_with_the_search(node):
    assert_converged([node.job(**CORE, tokens=tokens) for tokens in (590, 520, 768, 700, 641)])


def test_two_processes_at_once_lose_nothing_of_each_other(node):
    with ThreadPoolExecutor(2) as pool:
        pairs = [[pool.submit(node.job, **CORE) for _ in range(2)] for _ in range(4)]
        reports = [job.result() for pair in pairs for job in pair]
    assert max(report["first_block_over_fastest"] for report in reports[:2]) >= 1.25
    assert node.job(**CORE)["first_block_over_fastest"] <= 1.03
    assert all(report["job_over_built_in"] <= 1.02 for report in reports)


def test_a_far_slower_tile_does_not_hold_up_the_others(node):
    # With two masks, its first three launches cannot put it out, and six more cost too much.
    reports = [node.job(**CORE, masked=0.3, sluggish=20, blocks=4800) for _ in range(5)]
    assert reports[-1]["last_block_over_fastest"] <= 1.03


def test_a_kill_loses_no_winner(node):
    node.job(**CORE, killed=1, blocks=3200, status=-signal.SIGKILL)
    reports = [node.job(**CORE) for _ in range(4)]
    assert reports[0]["first_block_over_fastest"] < reports[0]["built_in_over_fastest"] / 1.1
    assert reports[-1]["last_block_over_fastest"] <= 1.03


def test_with_good_tiles_it_costs_little_and_ends(node):
    reports = [node.job(bad=0)]
    assert reports[0]["other_tiles"] > 0 and reports[0]["allocations_and_locks"] > 0
    reports.append(node.job(bad=0, blocks=1920, scale=10))
    assert all(report["job_over_built_in"] <= 1.02 for report in reports)
    assert reports[-1]["kernels_tuning"] == reports[-1]["allocations_and_locks"] == 0
    assert sum(report["tiles_improved"] for report in reports) == 0

    compiles = node.compiles()
    later = node.job(bad=0)
    assert later["events"] == later["other_tiles"] == later["allocations_and_locks"] == 0
    assert node.compiles() == compiles


def test_a_search_opens_again_for_far_larger_calls(node):
    short = {"layers": 2, "tokens": 64, "scale": 0.005, "blocks": 96}
    assert node.job(**short)["other_tiles"] == 0
    assert node.job(**short)["events"] == 0
    assert node.job(layers=2, tokens=590)["other_tiles"] > 0


def test_times_that_are_too_noisy_store_nothing(node):
    report = node.job(**CORE, alike=1, noise=1, blocks=32000)
    assert report["other_tiles"] > 0 and report["kernels_tuning"] == 0
    assert node.values() == []


def test_a_node_that_pulls_starts_tuned(node):
    remote = node.cli.folder / "remote"
    report = node.job(**CORE, blocks=1920, remote=remote)
    assert report["kernels_tuning"] == 0
    shutil.rmtree(node.cli.cache_dir)
    compiles = node.compiles()
    second = node.job(**CORE, remote=remote, env={"ATTNJIT_ON_MISS": "never"})
    assert second["first_block_over_fastest"] == 1 < report["first_block_over_fastest"]
    assert node.job(**CORE)["events"] == 0 and node.compiles() == compiles
    pulled = node.cli("cache", "list", "--name", "attnjit_forward", "--json").stdout
    assert pulled.count('"code"') <= 1 + report["tiles_improved"]  # and no loser


def test_prewarm_takes_the_winner_and_its_check_takes_either(node):
    prewarm = ["prewarm", "--arch", "gfx942", "--heads", 4, "--head-dim", 32, "--lengths"]
    node.cli(*prewarm, "590,600")
    node.job(**CORE, blocks=1920)
    node.cli(*prewarm, "590,600", "--check")
    assert node.cli.json(*prewarm, "600")["compiled"] == 1
    never = {"ATTNJIT_ON_MISS": "never"}
    assert node.job(**CORE, tokens=600, env=never)["first_block_over_fastest"] == 1


@pytest.mark.parametrize(
    "env, options",
    [({"ATTNJIT_TUNE": 0}, {}), ({"ATTNJIT_ON_MISS": "never"}, {}), ({}, {"capturing": 1})],
    ids=["turned off", "never", "capture"],
)
def test_when_it_must_not_run_it_leaves_no_trace(node, env, options):
    node.job(**CORE, blocks=0)
    compiles = node.compiles()
    report = node.job(**CORE, **options, env=env)
    assert report["events"] == report["other_tiles"] == 0
    assert node.compiles() == compiles and node.values() == []


def test_a_bad_value_of_the_variable_is_named(node):
    env = node.cli.env | {"ATTNJIT_TUNE": "off"}
    assert b"ATTNJIT_TUNE" in subprocess.run(node.command(), env=env, capture_output=True).stderr


def test_candidates_that_cannot_be_launched_harm_nothing(node):
    report = node.job(**CORE, refused=1, blocks=1920)
    assert report["missed_launches"] == report["kernels_tuning"] == 0
    assert report["last_block_over_fastest"] == 1


def test_a_broken_compiler_stores_nothing_and_is_soon_left_alone(node):
    node.job(**CORE, blocks=0)
    compiles = node.compiles()
    (node.lib / "crash").touch()
    assert node.job(**CORE)["kernels_tuning"] == 0
    assert 0 < node.compiles() - compiles <= 16 and node.values() == []


def test_a_candidate_that_spills_is_never_launched(cli):
    (cli.folder / "spills.hip").write_text(SPILLING)
    cli("compile", "spills.hip", "--arch", "gfx942", "-o", "spills.co")
    report = Node(cli).job(**CORE, env={"CANDIDATES_CODE": cli.folder / "spills.co"})
    assert report["timed_launches"] > 0
    assert report["other_tiles"] == report["kernels_tuning"] == 0


def test_tune_keeps_its_time_limit_with_a_compiler_that_hangs(node):
    (node.lib / "hold").touch()
    report = node.cli.json("tune", "--preset", "boltz", "--lengths", 64, "--seconds", 1)
    assert report["finished"] == 0 < report["open"] and node.values() == []


def test_the_report_of_bench_has_a_compilers_failure_but_not_its_path(node):
    (node.lib / "crash").touch()
    done = node.cli("bench", "--lengths", 8, "--calls", "single", status=1)
    text, report, _ = done.stdout.split("```")
    assert str(node.lib) in text
    assert "FAIL single at 8: cannot compile" in report and "/" not in report


def test_tune_knows_the_kernel_of_products_by_name(node):
    words = "--calls", "trimul", "--lengths", 64, "--kernels", "product", "--seconds", 0
    assert node.cli.json("tune", *words)["open"] == 1
