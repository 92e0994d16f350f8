"""prewarm and inspect, with the real compilers."""

import json
import shutil
import signal
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/jobs/calmodulin.json"
CALL = "--heads", 2, "--head-dim", 16
SMALL = *CALL, "--arch", "gfx942"


def kernels(cli, *args):
    report = cli.json("prewarm", *args, "--dry-run")
    names = [(kernel["target"], kernel["kernel"]) for kernel in report["kernels"]]
    assert len(set(names)) == len(names) == report["requested"]
    return set(names)


def test_a_job_is_compiled_once_and_carried_by_a_bundle(cli):
    args = "prewarm", EXAMPLE, *SMALL
    assert cli.json(*args, "--check", status=1)["compiled"] == 0
    first = cli.json(*args)
    # 148 residues, four calcium ions, and trifluoperazine, C21 H24 F3 N3 S.
    assert [job["tokens"] for job in first["jobs"]] == [148 + 4 + 28]
    assert first["compiled"] == first["requested"] > 0
    second = cli.json(*args)
    assert (second["compiled"], second["cached"]) == (0, first["requested"])

    cli("bundle", "export", "kernels.bundle")
    cli(*args, "--check", "--cache-dir", "fresh", status=1)
    cli("bundle", "import", "kernels.bundle", "--cache-dir", "fresh")
    cli(*args, "--check", "--cache-dir", "fresh")
    cli("prewarm", *SMALL, "--check")  # the generic kernels came too
    assert "181" in cli("prewarm", *SMALL, "--lengths", 181, "--check", status=1).stderr


def test_a_dry_run_compiles_nothing_and_estimates_the_cost(cli):
    one = cli.json("prewarm", *SMALL, "--lengths", 76, "--dry-run", "-j", 1)
    many = cli.json("prewarm", *SMALL, "--lengths", "76,256..1024:256", "--dry-run", "-j", 1)
    assert many["lengths"] == [76, 256, 512, 768, 1024]
    assert (many["compiled"], many["cached"], many["missing"]) == (
        0,
        0,
        many["requested"],
    )
    assert many["estimated_seconds"] > one["estimated_seconds"] > 0
    assert many["estimated_bytes"] > one["estimated_bytes"] > 0


def test_ctrl_c_keeps_what_is_done(cli):
    args = "prewarm", *SMALL, "--lengths", "1..500", "-j", 1
    process = cli.start(
        *args, "--json", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    while cli.json("prewarm", *SMALL, "--dry-run")["cached"] == 0:
        assert process.poll() is None
    process.send_signal(signal.SIGINT)
    out, err = process.communicate()
    assert process.returncode == -signal.SIGINT and "interrupted" in err
    report = json.loads(out)
    assert 0 < report["compiled"] < report["requested"] and report["failed"] == 0
    assert cli.json(*args, "--dry-run")["cached"] == report["compiled"]


@pytest.mark.parametrize("first", [0, 1])
def test_shards_split_the_work_evenly(cli, first):
    whole = kernels(cli, "--lengths", "76,590", "--arch", "gfx942,sm_90")
    orders = [
        ("76,590", "gfx942,sm_90"),
        ("590,76", "h100,MI300X"),
        ("590,76,76", "gfx942,h100"),
    ]
    parts = [
        kernels(cli, "--lengths", lengths, "--arch", targets, "--shard", f"{i}/3")
        for i, (lengths, targets) in enumerate(orders, first)
    ]
    sizes = [len(part) for part in parts]
    assert set.union(*parts) == whole and sum(sizes) == len(whole)
    assert max(sizes) - min(sizes) <= 1


def test_backward_adds_kernels(cli):
    args = *SMALL, "--lengths", 76
    assert kernels(cli, *args) < kernels(cli, *args, "--backward")


def test_a_node_with_no_compiler_is_told_once_how_to_get_one(cli):
    env = {"ATTNJIT_ROCM_PATH": cli.folder}
    result = cli("prewarm", "--lengths", 76, "--arch", "gfx942,gfx90a", "--json", env=env, status=1)
    assert all(way in result.stderr for way in ("PyTorch wheel", "container", "conda-forge"))
    report = json.loads(result.stdout)
    assert report["failed"] == report["requested"] > 4
    assert "ATTNJIT_ROCM_PATH" in result.stderr and result.stderr.count("error:") == 1


def test_a_node_with_no_rocm_checks_a_bundle_for_the_nodes_version(cli):
    count = cli.json("prewarm", *SMALL)["requested"]
    (version,) = {entry["runtime"] for entry in cli.json("cache", "list")["entries"]}
    cli("bundle", "export", "job.bundle")
    login = {"ATTNJIT_ROCM_PATH": cli.folder, "ATTNJIT_BUNDLES": "job.bundle"}
    args = "prewarm", *SMALL, "--cache-dir", "fresh"
    nodes = "--runtime", version.removeprefix("HIP ")

    result = cli(*args, "--check", env=login, status=1)
    assert f"0 cached, {count} unknown" in result.stdout and "missing" not in result.stdout
    assert result.stderr.count("error:") == 1 and "--runtime" in result.stderr
    assert cli.json(*args, "--check", env=login, status=1)["unknown"] == count
    assert "--runtime" in cli(*args, "--dry-run", env=login).stderr

    result = cli(*args, "--check", *nodes, env=login)
    assert f"{count} cached, 0 missing" in result.stdout and "--runtime" not in result.stderr
    assert cli.json(*args, "--dry-run", *nodes, env=login)["cached"] == count
    assert "181" in cli(*args, "--check", *nodes, "--lengths", 181, env=login, status=1).stderr
    # The option also overrides a ROCm that the node has.
    result = cli("prewarm", *SMALL, "--check", "--runtime", "9.1.7", status=1)
    assert f"0 cached, {count} missing" in result.stdout
    assert "HIP 9.1.7" in result.stderr and version in result.stderr


def test_each_command_names_the_runtime_and_where_it_came_from(cli):
    rocm = shutil.copytree(cli.program.parent.parent / "mocks", cli.folder / "rocm")
    (rocm / "version").write_text("70253211")
    cli.env["ATTNJIT_ROCM_PATH"] = str(rocm)
    origin = f"{rocm}/libamdhip64.so.6 (ATTNJIT_ROCM_PATH)"
    for command in (
        ["prewarm", *SMALL],
        ["prewarm", *CALL],  # for the GPUs present
        ["prewarm", *SMALL, "--check"],
        ["bundle", "export", "job.bundle"],
        ["bundle", "import", "job.bundle", "--cache-dir=second"],
        ["bundle", "pull", "job.bundle", "--cache-dir=third"],
    ):
        assert f"HIP 7.2.53211, from {origin}\n" in cli(*command).stdout, command
    assert cli.json("prewarm", *SMALL)["runtimes"] == [{"runtime": "HIP 7.2.53211", "from": origin}]

    # Entries keep the version that they were made for.
    cli.env["ATTNJIT_ROCM_PATH"] = str(cli.folder)
    for command in (
        ["export", "a", "--arch=gfx942"],
        ["merge", "b", "a"],
        ["import", "b"],
        ["push", "shared", "--arch=gfx942"],
    ):
        assert "for gfx942 under HIP 7.2.53211\n" in cli("bundle", *command).stdout, command
    result = cli("prewarm", *SMALL, "--check", "--runtime=7.2.53211")
    assert "HIP 7.2.53211, from --runtime\n" in result.stdout


def test_a_cache_that_cannot_store_fails_the_run(cli):
    (cli.folder / "file").write_text("")
    assert "file" in cli("prewarm", *SMALL, "--cache-dir", "file/cache", status=1).stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--arch", "gfx9999"], "gfx9999"),
        (["--lengths", "76,abc"], "'abc' is not a length"),
        (["--lengths", "90..80"], "ends before it begins"),
        (["--lengths", "1..9:0"], "out of range"),
        (["--lengths", ","], "'--lengths ,': the value is empty"),
        (["--lengths", " ;"], "--lengths: the value is empty"),
        (["--heads", 4], "--head-dim"),
        (["--heads", 4, "--head-dim", 129], "128"),
        (["--dtype", "int8"], "'int8'"),
        (["--preset", "nofold"], "openfold3"),
        (["--shard", "5/4"], "--shard"),
        (["--runtime", "7.2.53211"], "--runtime goes with --check or --dry-run"),
        (["--check", "--runtime", "7.2.53211,6.3.42134"], "both"),
        (["--check", "--runtime", "NVRTC 13.0"], "no target"),
        (["--check", "--runtime", "7.2"], "three numbers"),
        (["--call", "heads=4 colour=red"], "--call: 'colour=red'"),
        (["-j", 0], "--jobs"),
    ],
)
def test_bad_usage_names_the_cause(cli, args, message):
    assert message in cli("prewarm", "--arch", "gfx942", *args, status=2).stderr


@pytest.mark.parametrize("target", ["gfx942", "sm_90"])
def test_inspect_reports_the_kernel_that_prewarm_would_make(cli, target):
    args = *CALL, "--arch", target
    report = cli.json("inspect", *args, "--length", 76, "--output", "kernel.o")
    code = (cli.folder / "kernel.o").read_bytes()
    assert code.startswith(b"\x7fELF") and report["kernel"].encode() in code
    assert 0 < report["code_bytes"] < len(code) == report["object_bytes"]
    assert report["vgprs"] > 0 and report["scratch_bytes"] == 0 and "lds_bytes" in report
    assert report["key"] in cli("cache", "list", "--json").stdout
    assert cli.json("prewarm", *args, "--lengths", 76, "--dry-run")["cached"] == 1
    assert report["kernel"] in cli("inspect", *args, "--length", "076", "--source").stdout


def test_inspect_shows_matrix_instructions(cli):
    assert "v_mfma" in cli("inspect", *SMALL, "--length", 76, "--asm").stdout


def test_inspect_shows_source_with_no_toolchain(cli):
    env = {"ATTNJIT_ROCM_PATH": cli.folder}
    assert "constexpr" in cli("inspect", *SMALL, "--length", 76, "--source", env=env).stdout
