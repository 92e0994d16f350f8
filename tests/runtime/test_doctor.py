"""`attnjit doctor`, and the example host, on the mock drivers."""

import shutil
import subprocess

import pytest

CALL = ["--heads", "4", "--head-dim", "32", "--arch", "gfx942"]


@pytest.fixture
def rocm(cli):
    lib = cli.install_mock_rocm("rocm")
    (cli.folder / "cuda").mkdir()
    shutil.copy(lib / "libhiprtc.so.6", cli.folder / "cuda/libnvrtc.so.13.1.7")
    cli.env["ATTNJIT_CUDA_PATH"] = str(cli.folder / "cuda")
    return lib


def test_the_real_compilers_are_found_and_work(cli):
    report = cli.json("doctor")
    assert report["rocm"]["compiles"] and report["cuda"]["compiles"]
    assert report["rocm"]["version"].startswith("HIP ")
    assert report["rocm"]["origin"] != "loaded in this process"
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
    cli.install_mock_rocm("newer", "70051831")
    env = {"ATTNJIT_BUNDLES": "old.bundle", "ATTNJIT_CACHE_DIR": "empty"}
    assert "HIP 6.4.1, not HIP 7.0.51831" in cli("doctor", *CALL, env=env).stdout


def test_a_job_file_asks_for_the_kernels_that_prewarm_made_of_it(cli, rocm):
    (cli.folder / "one.fasta").write_text(">one\n" + "A" * 100 + "\n")
    compiled = cli.json("prewarm", *CALL, "one.fasta")["compiled"]
    (kernels,) = cli.json("doctor", *CALL, "one.fasta")["kernels"]
    assert kernels["requested"] == kernels["cached"] == compiled
    (cli.folder / "two.fasta").write_text(">two\n" + "A" * 101 + "\n")
    assert "has length 100, not 101" in cli("doctor", *CALL, "two.fasta").stdout


def test_a_broken_compiler_is_a_problem(cli, rocm):
    (rocm / "exit").touch()
    report = cli.json("doctor", status=1)
    assert not report["rocm"]["compiles"]
    assert "exited with status 3" in report["problems"][0]


def test_the_probe_is_a_real_kernel_for_each_target(cli, rocm):
    (rocm / "programs").mkdir()
    cli("prewarm", *CALL)  # what is cached is compiled again
    prewarmed = {file: file.read_text() for file in (rocm / "programs").iterdir()}
    assert "works for gfx942, gfx1201" in cli("doctor", *CALL, "--arch", "gfx1201").stdout
    probes = {file.read_text() for file in (rocm / "programs").iterdir() if file not in prewarmed}
    (other,) = probes - set(prewarmed.values())
    assert len(probes) == 2 and "--offload-arch=gfx1201" in other


def test_a_target_that_the_real_compiler_does_not_know_is_a_problem(cli):
    report = cli.json("doctor", "--arch", "gfx950", status=1)  # it came after ROCm 6.3
    assert not report["rocm"]["compiles"]
    assert "does not know the target gfx950" in report["problems"][0]


def test_a_toolchain_other_than_pytorchs_gets_a_warning_with_the_cure(cli, rocm):
    torch = cli.install_mock_rocm("venv/lib/python3.12/site-packages/torch", "70253211")
    env = {"VIRTUAL_ENV": cli.folder / "venv", "ATTNJIT_ROCM_PATH": rocm.parent}
    (warning,) = cli.json("doctor", *CALL, env=env)["warnings"]
    assert str(rocm) in warning and warning.endswith(f"ATTNJIT_ROCM_PATH={torch}")
    cured = cli.json("doctor", *CALL, env={**env, "ATTNJIT_ROCM_PATH": torch})
    assert cured["warnings"] == [] and cured["rocm"]["version"] == "HIP 7.2.53211"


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
