"""Builds the wheel to publish, and uses it from a new virtual environment outside the checkout.

ATTNJIT_TEST_WHEEL names a wheel to test instead. ATTNJIT_TEST_GIT=1 also installs the last commit
from a git URL, which compiles everything again.
"""

import json
import os
import re
import subprocess
import sys
import zipfile
from email import message_from_bytes
from functools import partial
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "install"))
import as_a_user
from as_a_user import C_LIBRARY, ENVIRONMENT, PREWARM, ROOT, dynamic

BUILD_VARIABLES = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "CC")}
COMPILERS = {
    name: ENVIRONMENT / f"bin/x86_64-conda-linux-gnu-{program}"
    for name, program in (("CC", "gcc"), ("CXX", "g++"))
}


class Installation:
    def __init__(self, folder, *source):
        self.folder = folder
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "--quiet"]
        subprocess.run([*pip, "install", *source], check=True, env=BUILD_VARIABLES)
        (self.site,) = folder.glob("lib/python*/site-packages")

    def run(self, program, *arguments, **variables):
        """Runs a program with no environment but a home and `variables`; returns its output."""
        environment = {"HOME": str(self.folder), **variables}
        command = [self.folder / "bin" / program, *arguments]
        return subprocess.check_output(command, env=environment, cwd=self.folder, text=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    if given := os.environ.get("ATTNJIT_TEST_WHEEL"):
        return Path(given).resolve()
    folder = tmp_path_factory.mktemp("wheel")
    built = subprocess.run([ROOT / "dev", "wheel", folder], env=BUILD_VARIABLES, check=False)
    if built.returncode == 77:
        pytest.skip("no micromamba, mamba, conda or pixi is on PATH")
    built.check_returncode()
    (path,) = folder.glob("*.whl")
    return path


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("venv"), wheel)


def test_the_wheel_is_manylinux_typed_and_tied_to_no_python_or_other_package(wheel, installed):
    version = installed.run("attnjit", "--version").split()[1]
    assert wheel.name == f"attnjit-{version}-py3-none-manylinux_2_28_x86_64.whl"
    metadata = message_from_bytes(next(installed.site.glob("*.dist-info/METADATA")).read_bytes())
    assert metadata["Requires-Python"] == ">=3.10"
    assert "Requires-Dist" not in metadata
    assert all(metadata[field] for field in ("Summary", "Keywords", "License-Expression"))
    assert metadata.get_payload().startswith("# attnjit")


def test_the_wheel_has_every_file_of_the_package(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    sources = {
        str(path.relative_to(ROOT / "python")) for path in ROOT.glob("python/attnjit/**/*.py")
    }
    assert {"attnjit/py.typed", "attnjit/torch/__init__.py", *sources} <= names


def test_every_carried_library_has_a_private_name_and_a_licence(installed):
    (licences,) = installed.site.glob("*.dist-info/licenses/licenses")
    table = (licences / "README.txt").read_text()
    carried = list(installed.site.glob("attnjit/_native/lib/attnjit/*"))
    assert carried and not list(installed.site.glob("*.libs/*"))
    for library in carried:
        name = re.fullmatch(r"libattnjit-(.*)\.so[.\d]*", library.name)[1]
        assert dynamic(library, "SONAME") == [library.name]
        text = re.search(rf" lib{re.escape(name)}[ ,].* (\S+)$", table, re.M)[1]
        assert (licences / text).stat().st_size > 0


@pytest.mark.parametrize("binary", ["bin/attnjit", "bin/attnjit-worker", "lib/libattnjit.so"])
def test_binaries_need_only_the_systems_c_library(installed, binary):
    native = installed.site / "attnjit/_native"
    listing = subprocess.check_output(["ldd", native / binary], text=True, env={"PATH": os.defpath})
    found = dict(line.split()[:3:2] for line in listing.splitlines() if "=>" in line)
    outside = {name: path for name, path in found.items() if not path.startswith(str(native))}
    assert "libc.so.6" in outside
    assert {name.split(".")[0] for name in outside} <= C_LIBRARY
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


def test_carries_kernels_with_the_hiprtc_of_a_pytorch_wheel(installed):
    libraries = installed.site / "torch/lib"
    libraries.mkdir(parents=True)
    for name in ("libhiprtc.so", "libamdhip64.so"):
        (libraries / name).symlink_to(next((ENVIRONMENT / "lib").glob(f"{name}.*")))
    as_a_user.carry_kernels(partial(installed.run, "attnjit"))
    again = json.loads(installed.run("prewarm-cache", *PREWARM, "--cache-dir", "node"))
    assert again["cached"] == again["requested"]


def test_hosts_build_with_find_package_and_run_with_the_checkout_hidden(installed, tmp_path):
    prefix = installed.run("attnjit-config", "--prefix").rstrip("\n")
    c_host, cxx_host = as_a_user.build_with_find_package(tmp_path, prefix, **COMPILERS)
    variables = {"ATTNJIT_ROCM_PATH": str(ENVIRONMENT)}
    assert installed.run(c_host, **variables) == "ELF\n"
    assert installed.run(cxx_host) == ""
    assert as_a_user.without_the_checkout(tmp_path)(c_host) == "ELF\n"


def test_a_c_host_builds_with_pkg_config(installed, tmp_path):
    search_path = installed.run("attnjit-config", "--pkgconfigdir").rstrip("\n")
    host = as_a_user.build_with_pkg_config(tmp_path, search_path, COMPILERS["CC"])
    assert installed.run(host, ATTNJIT_ROCM_PATH=str(ENVIRONMENT)) == "ELF\n"


@pytest.mark.skipif(bool(os.environ.get("ATTNJIT_TEST_WHEEL")), reason="it is not of that wheel")
def test_an_editable_install_runs_the_checkouts_own_files(tmp_path):
    # In the wheel's build folder and with its flags, little is left to compile.
    settings = ["-Cbuild-dir=build-wheel", "-Ccmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON"]
    editable = Installation(tmp_path, *settings, "--editable", ROOT)
    code = "import attnjit, os; print(os.path.realpath(attnjit.__file__), end='')"
    source = str(ROOT / "python/attnjit/__init__.py")
    assert editable.run("python", "-Bc", code) == source
    assert editable.run("attnjit", "run", "--", sys.executable, "-Bc", code) == source
    hooked = "import sys; print('_attnjit_hook' in sys.modules)"
    assert editable.run("python", "-Bc", hooked, ATTNJIT_PATCH="1") == "True\n"
    prefix = Path(editable.run("attnjit-config", "--prefix").rstrip("\n"))
    assert (prefix / "include/attnjit/attnjit.h").is_file()


@pytest.mark.skipif(not os.environ.get("ATTNJIT_TEST_GIT"), reason="set ATTNJIT_TEST_GIT=1")
def test_an_install_from_a_git_url_prewarms_for_gfx942(tmp_path):
    installation = Installation(tmp_path, f"git+{ROOT.as_uri()}")
    output = installation.run("attnjit", "prewarm", *PREWARM, ATTNJIT_ROCM_PATH=str(ENVIRONMENT))
    assert json.loads(output)["compiled"] > 0
