"""Our kernels and their options, on the ROCm versions that the environment does not have."""

import os
import subprocess
from pathlib import Path

CALL = ["--arch", "gfx942", "--heads", 4, "--head-dim", 32]


def test_kernels_read_no_file_of_the_host(cli, mock_rocm):
    """comgr 3 hands the options to clang as they are, where comgr 2.8 adds -nogpuinc to them."""
    (mock_rocm / "programs").mkdir()
    compiled = cli.json("prewarm", *CALL, "--lengths", 76, "--backward")["compiled"]
    programs = list((mock_rocm / "programs").iterdir())
    assert len(programs) == compiled > 0
    for program in programs:
        head, source = program.read_text().split("\n", 1)
        options = [word for word in head.split()[1:] if not word.startswith("--hiprtc")]
        (cli.folder / "kernel.hip").write_text(source)
        command = ["clang++", "--cuda-device-only", *options, "-M", "-MT", "reads", "kernel.hip"]
        listed = subprocess.run(command, cwd=cli.folder, capture_output=True, text=True)
        assert listed.stdout.split() == ["reads:", "kernel.hip"], listed.stderr


def test_kernels_compile_with_the_builtin_header_as_before_rocm_6_3(cli, mock_rocm):
    """The environment's hiprtc, under a runtime that says it is 6.2."""
    real = cli.json("doctor", env={"ATTNJIT_ROCM_PATH": None})["rocm"]["compiler"]
    (mock_rocm / "libhiprtc.so.6").unlink()
    os.symlink(real, mock_rocm / "libhiprtc.so.6")
    os.symlink(next(Path(real).parent.glob("libamd_comgr.so.?")), mock_rocm / "libamd_comgr.so")
    (mock_rocm / "version").write_text("60241134")
    report = cli.json("prewarm", *CALL)
    assert report["compiled"] == report["requested"] > 0
    assert cli.json("inspect", *CALL, "--length", 76)["vgprs"] > 0  # linked from two halves
