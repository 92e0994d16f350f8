"""`attnjit doctor`, and the example host, on the mock drivers."""

import shutil
import subprocess

import pytest

CALL = ["--heads", "4", "--head-dim", "32", "--arch", "gfx942"]


def install(cli, name, version="60400001"):
    """A prefix with the mock HIP runtime and hiprtc."""
    lib = cli.folder / name / "lib"
    shutil.copytree(cli.program.parent.parent / "mocks", lib)
    (lib / "version").write_text(version)
    cli.env["ATTNJIT_ROCM_PATH"] = str(lib.parent)
    return lib


@pytest.fixture
def rocm(cli):
    return install(cli, "rocm")


def test_the_real_compilers_are_found_and_work(cli):
    report = cli.json("doctor")
    assert report["rocm"]["compiles"] and report["cuda"]["compiles"]
    assert report["rocm"]["version"].startswith("HIP ")
    assert report["problems"] == []


def test_the_gpus_present_are_listed_and_their_kernels_counted(cli, rocm):
    cli("prewarm", *CALL)
    report = cli.json("doctor", *CALL[:4])
    assert [d["arch"] for d in report["devices"]][:2] == ["gfx942:sramecc+:xnack-", "gfx1100"]
    mi300, radeon = report["kernels"][:2]
    assert mi300["cached"] == mi300["requested"] > 0
    assert radeon["cached"] == 0
    assert "has target gfx942, not gfx1100" in radeon["misses"][0]


def test_a_miss_is_explained_by_length_and_by_runtime_version(cli, rocm):
    cli("prewarm", *CALL, "--lengths", "590")
    assert "has length 590, not 591" in cli("doctor", *CALL, "--lengths", "591").stdout
    cli("bundle", "export", "old.bundle")
    install(cli, "newer", "70051831")
    env = {"ATTNJIT_BUNDLES": "old.bundle", "ATTNJIT_CACHE_DIR": "empty"}
    assert "HIP 6.4.1, not HIP 7.0.51831" in cli("doctor", *CALL, env=env).stdout


def test_a_broken_compiler_is_a_problem(cli, rocm):
    (rocm / "exit").touch()
    report = cli.json("doctor", status=1)
    assert not report["rocm"]["compiles"]
    assert "exited with status 3" in report["problems"][0]


def test_a_missing_compiler_is_a_problem_only_without_generic_kernels(cli, rocm):
    cli("prewarm", *CALL)
    (rocm / "libhiprtc.so.6").unlink()
    cli("doctor", *CALL)
    assert "no compiler" in cli("doctor", *CALL, "--dtype", "fp16", status=1).stdout


def test_wrong_settings_are_named(cli):
    wrong = cli("doctor", env={"ATTNJIT_ROCM_PATH": "nowhere"}, status=1)
    assert "ATTNJIT_ROCM_PATH is 'nowhere'" in wrong.stdout
    assert "ATTNJIT_ON_MISS" in cli("doctor", env={"ATTNJIT_ON_MISS": "maybe"}, status=2).stderr


def test_the_example_needs_only_a_bundle_and_notices_that_no_kernel_ran(cli, rocm):
    cli("prewarm", "--arch", "sm_90", "--heads", "4", "--head-dim", "32", "--lengths", "20")
    cli("bundle", "export", "job.bundle")
    env = {
        "LD_LIBRARY_PATH": rocm,
        "ATTNJIT_CUDA_PATH": rocm,  # which holds no NVRTC
        "ATTNJIT_BUNDLES": cli.folder / "job.bundle",
        "ATTNJIT_CACHE_DIR": cli.folder / "empty",
    }
    example = [cli.program.parent / "triangle", "20"]
    result = subprocess.run(example, env=env, capture_output=True, text=True, check=False)
    assert "compiles 0\n" in result.stdout and "generic launches 0\n" in result.stdout
    assert "WRONG" in result.stdout and result.returncode == 1
