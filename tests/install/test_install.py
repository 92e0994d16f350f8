"""The installed tree, after it has been moved. `./dev system` runs this on its build too."""

import json
import os
import re
from functools import partial
from pathlib import Path

import as_a_user
import pytest
from as_a_user import C_LIBRARY, ENVIRONMENT, ROOT, dynamic, needed, run

BUILD = Path(os.environ.get("ATTNJIT_TEST_CLI", ROOT / "build/bin/attnjit")).parents[1]


def setting(name):
    return re.search(rf"^{name}:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)[1]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install").resolve()
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def lib(prefix):
    return prefix / setting("CMAKE_INSTALL_LIBDIR")


@pytest.fixture
def variables(tmp_path):
    return {"ATTNJIT_CACHE_DIR": tmp_path / "cache", "ATTNJIT_ROCM_PATH": ENVIRONMENT}


def test_a_c_host_built_with_pkg_config_compiles_in_the_moved_worker(
    prefix, lib, variables, tmp_path
):
    host = as_a_user.build_with_pkg_config(tmp_path, lib / "pkgconfig", setting("CMAKE_C_COMPILER"))
    result = run(host, ATTNJIT_LOG="debug", **variables)
    assert result.stdout == "ELF\n"
    assert f"started {prefix}/bin/attnjit-worker" in result.stderr


def test_c_and_cxx11_hosts_build_with_find_package(prefix, variables, tmp_path):
    compilers = {"CC": setting("CMAKE_C_COMPILER"), "CXX": setting("CMAKE_CXX_COMPILER")}
    c_host, cxx_host = as_a_user.build_with_find_package(tmp_path, prefix, **compilers)
    assert run(c_host, **variables).stdout == "ELF\n"
    run(cxx_host, **variables)


def test_the_program_and_a_host_work_with_the_checkout_hidden(prefix, lib, tmp_path):
    hidden = as_a_user.without_the_checkout(tmp_path)
    as_a_user.carry_kernels(partial(hidden, prefix / "bin/attnjit"))
    host = as_a_user.build_with_pkg_config(tmp_path, lib / "pkgconfig", setting("CMAKE_C_COMPILER"))
    assert hidden(host) == "ELF\n"


def test_the_program_itself_can_load_a_rocm_that_is_newer_than_the_system(prefix, variables):
    # `doctor` loads it to look for GPUs, and fails where there is none.
    command = [prefix / "bin/attnjit", "doctor"]
    output = run("sh", "-c", '"$@" 2>&1; true', "sh", *command, **variables).stdout
    assert "HIP 6.3" in output
    assert f"cannot load {ENVIRONMENT}" not in output


def test_the_worker_loads_no_library_that_a_compiler_may_need_in_another_version(prefix):
    worker = prefix / "bin/attnjit-worker"
    assert {"libc"} <= needed(worker) <= C_LIBRARY
    assert dynamic(worker, "RPATH|RUNPATH") == []


def test_the_library_brings_no_cxx_runtime_into_a_host(lib):
    loaded = run("ldd", lib / "libattnjit.so").stdout
    assert "libsqlite3" in loaded
    assert "libstdc++" not in loaded


def test_prewarm_cache_is_an_alias_of_prewarm(prefix, tmp_path):
    args = ["--arch", "gfx942", "--heads", "4", "--head-dim", "32", "--dry-run", "--json"]
    report = run(prefix / "bin/prewarm-cache", *args, ATTNJIT_CACHE_DIR=tmp_path)
    assert json.loads(report.stdout)["requested"] > 0


def test_the_library_exports_just_the_functions_of_its_header(prefix, lib):
    header = (prefix / "include/attnjit/attnjit.h").read_text()
    declared = set(re.findall(r"^ATTNJIT_API .*?(attnjit_\w+)\(", header, re.M))
    symbols = run(setting("CMAKE_NM"), "-D", "--defined-only", lib / "libattnjit.so").stdout
    exported = {line.split()[2].split("@")[0] for line in symbols.splitlines() if " A " not in line}
    assert "attnjit_run" in declared
    assert exported == declared


def test_no_binary_links_a_gpu_library_or_has_a_search_path_outside_the_tree(prefix, lib):
    for binary in [*prefix.glob("bin/*"), lib / "libattnjit.so", *lib.glob("attnjit/*")]:
        assert "libc" in needed(binary)
        assert not re.search(r"libamd|libhip|libcuda|libnvrtc", " ".join(needed(binary)))
        for search_path in dynamic(binary, "RPATH|RUNPATH"):
            assert all(folder.startswith("$ORIGIN") for folder in search_path.split(":")), binary


def test_no_file_names_the_build_or_its_environment(prefix):
    files = [path for path in prefix.rglob("*") if path.is_file()]
    assert prefix / "bin/attnjit" in files
    for folder in (BUILD, ENVIRONMENT):
        assert [file for file in files if bytes(folder) in file.read_bytes()] == []
