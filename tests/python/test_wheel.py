"""Builds the wheel and uses it from a new virtual environment outside the checkout.

ATTNJIT_TEST_GIT=1 also installs the last commit from a git URL, which compiles everything again.
"""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
ROCM = Path(os.environ.get("ATTNJIT_TEST_PREFIX") or ROOT / ".env").resolve()
PREWARM = ("--arch", "gfx942", "--lengths", "76", "--heads", "4", "--head-dim", "32", "--json")


def pip(*arguments, python=sys.executable):
    environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "CC")}
    command = [sys.executable, "-m", "pip", "--python", python, "--quiet", *arguments]
    subprocess.run(command, check=True, env=environment)


class Installation:
    def __init__(self, folder, source):
        self.folder = folder
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        pip("install", source, python=folder / "bin/python")
        (self.site,) = folder.glob("lib/python*/site-packages")

    def run(self, program, *arguments, **variables):
        """Runs a program with no environment but a home and `variables`; returns its output."""
        environment = {"HOME": str(self.folder), **variables}
        command = [self.folder / "bin" / program, *arguments]
        return subprocess.check_output(command, env=environment, cwd=self.folder, text=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    # With the flags and the folder depth of ./dev's build, ccache has nearly every object.
    settings = ["-Cbuild-dir=build-wheel", "-Ccmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON"]
    pip("wheel", "--no-deps", "--wheel-dir", folder, *settings, ROOT)
    (path,) = folder.glob("*.whl")
    return path


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("venv"), wheel)


def test_the_wheel_is_typed_and_tied_to_no_python_or_other_package(wheel):
    assert "-py3-none-linux_" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        metadata = archive.read(next(n for n in names if n.endswith("/METADATA"))).decode()
    assert {"attnjit/py.typed", "attnjit/torch/__init__.py"} <= set(names)
    assert any(name.startswith("attnjit/_native/licenses/libstdc++/") for name in names)
    assert "\nRequires-Python: >=3.10\n" in metadata
    assert "\nRequires-Dist" not in metadata


@pytest.mark.parametrize("binary", ["bin/attnjit", "bin/attnjit-worker", "lib/libattnjit.so"])
def test_binaries_need_only_the_systems_c_and_cxx_runtimes(installed, binary):
    native = installed.site / "attnjit/_native"
    listing = subprocess.check_output(["ldd", native / binary], text=True, env={"PATH": os.defpath})
    found = dict(line.split()[:3:2] for line in listing.splitlines() if "=>" in line)
    outside = {name: path for name, path in found.items() if not path.startswith(str(native))}
    system = {"libc", "libm", "libdl", "librt", "libpthread", "libstdc++", "libgcc_s"}
    assert "libc.so.6" in outside
    assert {name.split(".")[0] for name in outside} <= system
    assert all(path.startswith(("/lib", "/usr/lib")) for path in outside.values())


def test_the_library_works_beside_pythons_own_sqlite(installed):
    code = """
import sqlite3, attnjit
attnjit.configure()
assert attnjit.counters().calls == 0
assert sqlite3.connect(":memory:").execute("select 7").fetchone() == (7,)
print(*{line.split("/")[-1] for line in open("/proc/self/maps") if "sqlite3.so" in line})
"""
    assert "libattnjit-sqlite3.so" in installed.run("python", "-c", code)


def test_the_hook_is_loaded_by_the_variable_or_by_run_and_not_otherwise(installed):
    code = "import sys; print([m.__file__ for name, m in sys.modules.items() if 'attnjit' in name])"
    assert installed.run("python", "-c", code) == "[]\n"
    own = installed.site / "_attnjit_hook.py"
    assert installed.run("python", "-c", code, ATTNJIT_PATCH="1") == f"['{own}']\n"
    elsewhere = [sys.executable, "-c", "import attnjit; print(attnjit.__file__)"]
    found = installed.run("attnjit", "run", "--", *elsewhere)
    assert found == f"{installed.site}/attnjit/__init__.py\n"


def test_prewarms_for_gfx942_with_the_hiprtc_of_a_pytorch_wheel(installed):
    libraries = installed.site / "torch/lib"
    libraries.mkdir(parents=True)
    for name in ("libhiprtc.so", "libamdhip64.so"):
        (libraries / name).symlink_to(next((ROCM / "lib").glob(f"{name}.*")))
    first = json.loads(installed.run("attnjit", "prewarm", *PREWARM))
    assert first["compiled"] == first["requested"] > 0
    assert json.loads(installed.run("prewarm-cache", *PREWARM))["cached"] == first["requested"]


@pytest.mark.skipif(not os.environ.get("ATTNJIT_TEST_GIT"), reason="set ATTNJIT_TEST_GIT=1")
def test_an_install_from_a_git_url_prewarms_for_gfx942(tmp_path):
    installation = Installation(tmp_path, f"git+{ROOT.as_uri()}")
    output = installation.run("attnjit", "prewarm", *PREWARM, ATTNJIT_ROCM_PATH=str(ROCM))
    assert json.loads(output)["compiled"] > 0
