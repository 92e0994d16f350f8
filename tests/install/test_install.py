"""The installed tree, after it has been moved."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("ATTNJIT_TEST_CLI", ROOT / "build/bin/attnjit")).parents[1]

C_HOST = """
#include <attnjit/attnjit.h>
#include <stdio.h>

int main(void) {
  attnjit_source source = {sizeof source};
  attnjit_runtime* runtime;
  attnjit_code* code;
  source.text = "__global__ void nothing() {}";
  source.target = "gfx942";
  if (attnjit_runtime_create(NULL, &runtime) || attnjit_compile(runtime, &source, &code)) {
    return puts(attnjit_last_error()), 1;
  }
  printf("%.3s\\n", (const char*)attnjit_code_data(code) + 1);
  attnjit_code_destroy(code);
  attnjit_runtime_destroy(runtime);
  return 0;
}
"""

CXX_HOST = """
#include <attnjit/attnjit.hpp>
int main() { return static_cast<int>(attnjit::Runtime().counters().calls); }
"""

PROJECT = """
cmake_minimum_required(VERSION 3.16)
project(host CXX)
set(CMAKE_CXX_STANDARD 11)
find_package(attnjit 0.1 REQUIRED)
add_executable(host host.cpp)
target_link_libraries(host attnjit::attnjit)
"""


def setting(name):
    return re.search(rf"^{name}:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)[1]


def run(*command, **variables):
    env = {k: v for k, v in os.environ.items() if not k.startswith("ATTNJIT_")}
    env.update({name: str(value) for name, value in variables.items()})
    result = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install").resolve()
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def lib(prefix):
    return prefix / setting("CMAKE_INSTALL_LIBDIR")


@pytest.fixture
def link_flag():
    """What activating a conda environment adds for its linker."""
    return f"-Wl,-rpath-link={setting('ATTNJIT_TOOLCHAIN_HINT')}/lib"


def test_a_c_host_built_with_pkg_config_compiles_in_the_moved_worker(
    prefix, lib, link_flag, tmp_path
):
    flags = run("pkg-config", "--cflags", "--libs", "attnjit", PKG_CONFIG_PATH=lib / "pkgconfig")
    (tmp_path / "host.c").write_text(C_HOST)
    compiler = [setting("CMAKE_C_COMPILER"), "-std=c99", "-Wall", "-Werror", link_flag]
    host = tmp_path / "host"
    run(*compiler, tmp_path / "host.c", *flags.stdout.split(), f"-Wl,-rpath,{lib}", "-o", host)
    result = run(host, ATTNJIT_CACHE_DIR=tmp_path / "cache", ATTNJIT_LOG="debug")
    assert result.stdout == "ELF\n"
    assert f"started {prefix}/bin/attnjit-worker" in result.stderr


def test_a_cxx11_host_builds_with_find_package(prefix, link_flag, tmp_path):
    (tmp_path / "host.cpp").write_text(CXX_HOST)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    tools = {"CXX": setting("CMAKE_CXX_COMPILER"), "LDFLAGS": link_flag}
    run("cmake", "-GNinja", "-S", tmp_path, "-B", tmp_path / "b", CMAKE_PREFIX_PATH=prefix, **tools)
    run("cmake", "--build", tmp_path / "b")
    run(tmp_path / "b/host", ATTNJIT_CACHE_DIR=tmp_path / "cache")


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


def test_no_binary_links_a_gpu_library_or_points_into_the_build(prefix, lib):
    for binary in [prefix / "bin/attnjit", prefix / "bin/attnjit-worker", lib / "libattnjit.so"]:
        dynamic = run(setting("CMAKE_READELF"), "-d", binary).stdout
        assert "libc.so" in dynamic
        assert not re.search(r"libamd|libhip|libcuda|libnvrtc", dynamic)
        assert str(BUILD) not in dynamic
