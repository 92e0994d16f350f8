"""Runs the `console` blocks of the tutorial, and looks for the lines of output that they show.

In those, `...` stands for any text. A block that begins with `$ # on a GPU` needs one.
"""

import dataclasses
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("ATTNJIT_TEST_CLI", ROOT / "build/bin/attnjit")).parents[1]
PAGE = (ROOT / "docs/tutorial.md").read_text()
SEPARATOR = "=== next command ===\n"


@dataclasses.dataclass
class Step:
    command: str
    shown: list[str]
    needs_gpu: bool


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.M | re.S)


def steps():
    for block in blocks("console"):
        for text in re.split(r"^\$ ", block, flags=re.M)[1:]:
            command, *shown = text.splitlines()
            yield Step(command, shown, needs_gpu=block.startswith("$ # on a GPU"))


def setting(name):
    return re.search(rf"^{name}:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)[1]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The folder of `attnjit` and `attnjit-config`, in this build laid out as the wheel is."""
    site = tmp_path_factory.mktemp("site")
    native = site / "attnjit/_native"
    subprocess.run(["cmake", "--install", BUILD, "--prefix", native], check=True)
    shutil.copy(ROOT / "python/_attnjit_config.py", site)
    script = native / "bin/attnjit-config"
    script.write_text(
        f"#!/bin/sh\nPYTHONPATH='{site}' exec '{sys.executable}'"
        """ -c 'import _attnjit_config as c; c.main()' "$@"\n"""
    )
    script.chmod(0o755)
    return script.parent


def follow(chosen, programs, rocm, folder):
    """Runs the steps in one shell, as a reader would."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    variables = {k: v for k, v in os.environ.items() if not k.startswith("ATTNJIT_")} | {
        "PATH": f"{programs}:{os.environ['PATH']}",
        "CXX": setting("CMAKE_CXX_COMPILER"),
        "CMAKE_GENERATOR": "Ninja",
        "XDG_CACHE_HOME": str(folder / "home"),
        "ATTNJIT_ROCM_PATH": str(rocm),
        "CUDA_VISIBLE_DEVICES": "",  # the example would prefer a real GPU
    }
    script = f"\necho {SEPARATOR}".join(step.command for step in chosen)
    result = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", f"exec 2>&1\n{script}"],
        cwd=folder,
        env=variables,
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout
    for step, output in zip(chosen, result.stdout.split(SEPARATOR), strict=True):
        for line in step.shown:
            pattern = ".+".join(map(re.escape, line.split("...")))
            assert re.search(f"^{pattern}$", output, re.M), f"{step.command}: no {line!r}\n{output}"
    assert (folder / "job.bundle").is_file()


def test_the_steps_that_need_no_gpu_work_with_the_real_hiprtc(programs, tmp_path):
    chosen = [step for step in steps() if not step.needs_gpu]
    follow(chosen, programs, (ROOT / ".env").resolve(), tmp_path)


def test_all_steps_work_on_a_simulated_gpu(programs, tmp_path):
    # The simulator runs a kernel's source, which only the mock compiler's code objects hold.
    lib = tmp_path / "rocm/lib"
    lib.mkdir(parents=True)
    shutil.copy(BUILD / "tests/docs/libamdhip64.so.6", lib)
    shutil.copy(BUILD / "mocks/libhiprtc.so.6", lib)
    (lib / "version").write_text("60342134")
    chosen = list(steps())
    assert any(step.needs_gpu for step in chosen)
    follow(chosen, programs, lib.parent, tmp_path)


def test_the_code_that_is_shown_is_the_examples():
    (shown,) = blocks("cpp")
    example = (ROOT / "examples/triangle.cpp").read_text()
    assert " ".join(shown.split()) in " ".join(example.split())


def test_no_command_is_in_a_block_that_is_not_run():
    assert set(re.findall(r"^```(\w+)", PAGE, re.M)) == {"console", "cpp"}
