"""An operation is one folder and one row of a table, as `channel_affine` shows.

The GPU is the mock driver with the wave simulator behind it. tests/python/test_mock_operators.py
calls the same operation from PyTorch.
"""

import shutil
import subprocess
from pathlib import Path

import pytest

NAME = "channel_affine"
ROOT = Path(__file__).resolve().parents[2]
PRODUCT = "cache", "cmake", "jit", "python", "runtime", "support", "templates", "tools"
RESULT = "2 40 600 8 100 1200 "
NOT_CACHED = 3


@pytest.fixture
def gpu(cli):
    build, lib = cli.program.parents[1], cli.folder / "rocm/lib"
    lib.mkdir(parents=True)
    shutil.copy(build / "tests/docs/libamdhip64.so.6", lib)
    shutil.copy(build / "mocks/libhiprtc.so.6", lib)
    (lib / "version").write_text("60342134")
    cli.env |= {"ATTNJIT_ROCM_PATH": str(lib.parent), "CUDA_VISIBLE_DEVICES": ""}
    return cli


def host(gpu, **variables):
    program = gpu.program.with_name("affine_host")
    env = gpu.env | {f"ATTNJIT_{name}": str(value) for name, value in variables.items()}
    return subprocess.run([program], env=env, capture_output=True, text=True, check=False)


def test_nothing_knows_of_it_but_its_folder_and_one_row():
    files = [path for folder in PRODUCT for path in (ROOT / folder).rglob("*") if path.is_file()]
    counts = {
        str(path.relative_to(ROOT)): count
        for path in (*files, ROOT / "CMakeLists.txt")
        if ROOT / "templates/ops" / NAME not in path.parents
        and (count := path.read_bytes().count(NAME.encode()))
    }
    assert counts == {"templates/operations.hpp": 1}


def test_a_c_program_calls_it_and_its_record_prewarms_another_cache(gpu):
    record, other = gpu.folder / "job.record", gpu.folder / "other"
    assert host(gpu, RECORD=record).stdout == RESULT
    assert host(gpu, CACHE_DIR=other, ON_MISS="never").returncode == NOT_CACHED
    gpu("prewarm", record, "--arch", "gfx942", "--cache-dir", other)
    assert host(gpu, CACHE_DIR=other, ON_MISS="never").stdout == RESULT


def test_a_preset_prewarms_it(gpu):
    (gpu.folder / "mine.yaml").write_text(f"calls: [{{operation: {NAME}, channels: 3}}]")
    gpu("prewarm", "--preset", "mine.yaml", "--arch", "gfx942")
    assert host(gpu, ON_MISS="never").stdout == RESULT


def test_it_is_tuned_in_a_space_of_its_own(gpu):
    call = "--calls", NAME, "--lengths", "9", "--milliseconds", "0"
    (result,) = gpu.json("tune", *call, env={"MOCK_FAST": "w2i4"})["results"]
    times = {candidate["tile"]: candidate["milliseconds"] for candidate in result["candidates"]}
    assert times == {"w4i4": 1, "w2i1": 1, "w2i4": 0.5, "w4i1": 1}
    assert (result["best"], result["stored"]) == ("w2i4", True)
    assert "such as w4i4" in gpu("tune", *call, "--tiles", "w4b2", status=2).stderr


@pytest.mark.parametrize("target", ["gfx1201", "sm_90"])
def test_the_simulator_checks_each_of_its_tiles(cli, target):
    command = [cli.program.with_name("simulate"), target, "--tiles", NAME]
    assert "2 passed and 0 failed" in subprocess.check_output(command, text=True)


@pytest.mark.parametrize("target", ["gfx942", "sm_90"])
def test_the_real_compilers_take_it(cli, target):
    found = cli.json("inspect", "--arch", target, "--call", f"operation={NAME} channels=3")
    assert found["kernel"] == f"attnjit_{NAME}_apply_channels3_w4i4" and found["vgprs"] > 0


def test_tune_covers_the_pair_layers_own_kernels_by_default(gpu):
    def tuned(*options):
        report = gpu.json("tune", "--lengths", "2", "--milliseconds", "0", *options)
        return [(result["call"], result["kernel"]) for result in report["results"]]

    # One tile, as the last release wrote those of all kernels.
    assert tuned("--tiles", "w4g1r1t1k1s1b2") == [
        ("triangle", "forward"),
        ("triangle-attention", "project"),
        ("triangle-attention", "forward"),
        ("triangle-attention", "update"),
        ("trimul", "factors"),
        ("trimul", "update"),
        ("transition", "apply"),
    ]
    assert tuned("--dtype", "fp32", "--tiles", "w1g1r1t1k1s2b1") == [("triangle", "forward")]
