"""What a user does with an installed attnjit. The wheel's tests do the same."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
ENVIRONMENT = (ROOT / ".env").resolve()
PREWARM = ("--arch", "gfx942", "--lengths", "76", "--heads", "4", "--head-dim", "32", "--json")
C_LIBRARY = {"ld-linux-x86-64", "libc", "libdl", "libm", "libpthread", "librt"}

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
project(hosts C CXX)
set(CMAKE_CXX_STANDARD 11)
find_package(attnjit 0.1 REQUIRED)
link_libraries(attnjit::attnjit)
add_executable(c_host host.c)
add_executable(cxx_host host.cpp)
"""

HIDE = """
mount --rbind "$1" "$2" && mount -t tmpfs none "$1" && mount -t tmpfs none "$3" &&
  [ ! -e "$3/dev" ] && shift 3 && exec "$@"
"""


def run(*command, cwd=None, **variables):
    env = {k: v for k, v in os.environ.items() if not k.startswith("ATTNJIT_")}
    env.update({name: str(value) for name, value in variables.items()})
    result = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def dynamic(binary, tags):
    """The values of an ELF file's dynamic entries whose tags match."""
    listing = run("readelf", "--dynamic", binary, LC_ALL="C").stdout
    return re.findall(rf"\((?:{tags})\).*\[(.*)\]", listing)


def needed(binary):
    return {name.split(".")[0] for name in dynamic(binary, "NEEDED")}


def build_with_find_package(folder, prefix, **compilers):
    """Gives a C program that compiles a kernel and prints "ELF", and a C++11 one that exits."""
    for name, text in {"host.c": C_HOST, "host.cpp": CXX_HOST, "CMakeLists.txt": PROJECT}.items():
        (folder / name).write_text(text)
    run("cmake", "-GNinja", "-S", folder, "-B", folder / "b", CMAKE_PREFIX_PATH=prefix, **compilers)
    run("cmake", "--build", folder / "b")
    return folder / "b/c_host", folder / "b/cxx_host"


def build_with_pkg_config(folder, search_path, compiler):
    """Gives the same C program, linked with no flag but those that pkg-config prints."""
    flags = run("pkg-config", "--cflags", "--libs", "attnjit", PKG_CONFIG_PATH=search_path).stdout
    source, host = folder / "host.c", folder / "host"
    source.write_text(C_HOST)
    run(compiler, "-std=c99", "-Wall", "-Werror", source, *flags.split(), "-o", host)
    return host


def carry_kernels(attnjit):
    """Prewarms, and takes the kernels to another cache. `attnjit` runs the program."""
    first = json.loads(attnjit("prewarm", *PREWARM, "--cache-dir", "login"))
    assert first["compiled"] == first["requested"] > 0
    attnjit("bundle", "export", "job.bundle", "--cache-dir", "login")
    attnjit("bundle", "import", "job.bundle", "--cache-dir", "node")
    checked = json.loads(attnjit("prewarm", *PREWARM, "--cache-dir", "node", "--check"))
    assert (checked["cached"], checked["compiled"]) == (first["requested"], 0)


def without_the_checkout(folder):
    """A function that runs a command in `folder`, with the checkout and its environment hidden.

    The environment's ROCm is still to be had, under another path.
    """
    unshare = ["unshare", "--map-root-user", "--mount"]
    probe = subprocess.run([*unshare, "true"], capture_output=True, text=True, check=False)
    if probe.returncode != 0:
        pytest.skip(f"this machine cannot hide a folder: {probe.stderr}")
    rocm = folder / "rocm"
    rocm.mkdir()
    hide = [*unshare, "sh", "-c", HIDE, "sh", ENVIRONMENT, rocm, ROOT]
    variables = {"ATTNJIT_ROCM_PATH": rocm, "HOME": folder, "XDG_CACHE_HOME": folder}
    return lambda *command: run(*hide, *command, cwd=folder, **variables).stdout
