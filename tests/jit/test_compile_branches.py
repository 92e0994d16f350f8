"""A source takes the branch that it would with real headers and files, or does not compile."""

import re
import subprocess

import pytest

ARCHS = ["gfx942", "sm_80"]

BRANCH = """
#if {}
extern "C" __global__ void yes() {{}}
#else
extern "C" __global__ void no() {{}}
#endif
"""


def holds(cli, head, condition, *options, arch="gfx942"):
    source = head + BRANCH.format(condition)
    (code,) = cli.json("compile", "-", "--arch", arch, *options, input=source)["code_objects"]
    return code["kernels"][0]["kernel"] == "yes"


def touch(cli, name, text=""):
    (cli.folder / name).parent.mkdir(parents=True, exist_ok=True)
    (cli.folder / name).write_text(text)


@pytest.mark.parametrize("header", ["hip_version", "hip_runtime", "hip_cooperative_groups"])
def test_hip_version_is_that_of_the_runtime(cli, header):
    cli("compile", "-", "--arch", "gfx942", input="int unused;")
    (entry,) = cli.json("cache", "list")["entries"]
    major, minor, patch = map(int, re.findall(r"\d+", entry["runtime"]))
    number = major * 10_000_000 + minor * 100_000 + patch
    assert holds(cli, f"#include <hip/{header}.h>", f"HIP_VERSION == {number}")


def test_cuda_version_is_that_of_nvrtc(cli):
    condition = "CUDA_VERSION == CUDART_VERSION && CUDA_VERSION >= 12000"
    assert holds(cli, "#include <cuda.h>", condition, arch="sm_80")


def test_code_that_an_earlier_release_made_without_hip_version_is_not_served(cli):
    source = "#include <hip/hip_runtime.h>" + BRANCH.format("HIP_VERSION >= 60000000")
    (code,) = cli.json("compile", "-", "--arch", "gfx942", input=source)["code_objects"]
    assert code["key"] != "1cc00938b7b087efe2885a0112123834"  # 0.1.0's, under HIP 6.3.42134


# These depend on the platform, or promise what device code does not have.
NOT_THE_HOSTS = r"U?INT_FAST(16|32)_.*|LDBL_.*|DECIMAL_DIG|.*_WIDTH|FP_ILOGB.*|HUGE_VALL|NAN|NULL"


@pytest.mark.parametrize("header", ["limits", "float", "stdint", "math"])
def test_the_numbers_in_c_headers_are_those_of_the_hosts(cli, header):
    def host(*options, source):
        command = ["clang", "-std=c11", "-xc", *options, "-"]
        done = subprocess.run(command, input=source, cwd=cli.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    include = f"#include <{header}.h>\n"
    names = re.findall(r"#define ([A-Z][A-Z0-9_]*) ", host("-E", "-dM", source=include))
    names = [name for name in names if not re.fullmatch(NOT_THE_HOSTS, name)]
    assert len(names) > 5
    prints = "".join(f'printf("%zu %.21Lg\\n", sizeof({n}), (long double){n});' for n in names)
    host("-o", "host", source=f"{include}#include <stdio.h>\nint main() {{ {prints} }}")
    lines = subprocess.check_output([cli.folder / "host"], text=True).splitlines()
    source = include
    for name, (size, value) in zip(names, map(str.split, lines), strict=True):
        is_whole = value.lstrip("-").isdigit()
        literal = f"{value.lstrip('-')}ULL" if is_whole else value
        sign = "0 - " if is_whole and value[0] == "-" else ""
        equal = f"{name} > 1e308" if value == "inf" else f"{name} == {sign}{literal}"
        source += f'static_assert(sizeof({name}) == {size} && {equal}, "{name}");\n'
    cli("compile", "-", "--arch", ",".join(ARCHS), input=source)


HAS = "#define HAS(x) __has_include(x)\n"
NAMES = """#define TEXT_(x) #x
#define TEXT(x) TEXT_(x)
#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
"""

# Each asks about lib/fast7.h.
PROBES = {
    "a function-like macro": (HAS, "HAS(<lib/fast7.h>)"),
    "quotes": (HAS, '1 && (HAS("lib/fast7.h"))'),
    "another name": ("#define HAS __has_include\n", "HAS(<lib/fast7.h>)"),
    "two levels": (HAS + "#define IN_LIB(x) HAS(<lib/x>)\n#define FAST IN_LIB(fast7.h)\n", "FAST"),
    "a choice": (
        f"#ifndef __has_include\n#define HAS(x) 0\n#else\n{HAS}#endif\n",
        "HAS(<lib/fast7.h>)",
    ),
    "an argument": (HAS + "#define APPLY(f, x) f(x)\n", "APPLY(HAS, <lib/fast7.h>)"),
    "pasting": (
        NAMES + "#define HAS_FILE(x) __has_include(x)\n",
        "JOIN(HAS_, FILE)(<lib/fast7.h>)",
    ),
    "a macro in the name": (HAS + "#define ROOT lib\n", "HAS(<ROOT/fast7.h>)"),
    "a number of the compiler's": (
        NAMES + "#line 6\n",
        "__has_include(TEXT(JOIN(lib/fast, __LINE__).h))",
    ),
    "a name of the compiler's making": (
        NAMES + '#define NAME_7 "lib/fast7.h"\n#line 6\n',
        "__has_include(JOIN(NAME_, __LINE__))",
    ),
}


@pytest.mark.parametrize("form", PROBES)
def test_a_probe_behind_macros_follows_the_file(cli, form):
    touch(cli, "include/lib/other.h")
    assert not holds(cli, *PROBES[form], "-I", "include")
    touch(cli, "include/lib/fast7.h")
    assert holds(cli, *PROBES[form], "-I", "include")
    assert holds(cli, *PROBES[form], "-I", "include", arch="sm_80")


def test_a_probe_behind_macros_in_code_follows_the_file(cli):
    """Only NVRTC takes a probe outside a directive."""
    source = HAS + "#define ASK(x) HAS(x)\nstatic_assert(ASK(\n<there.h>) == FOUND);\n"
    touch(cli, "probe.cu", source + 'extern "C" __global__ void k() {}\n')
    touch(cli, "include/other.h")
    command = "compile", "probe.cu", "--arch", "sm_90", "-Iinclude"
    cli(*command, "-DFOUND=0")
    touch(cli, "include/there.h")
    cli(*command, "-DFOUND=1")
    assert "static assertion failed" in cli(*command, "-DFOUND=0", status=1).stderr


def test_a_probe_is_made_where_its_macro_is_used(cli):
    touch(cli, "macros/has.h", '#define HAS_LOCAL __has_include("local.h")\n')
    touch(
        cli, "user/user.h", "#if 0\n#elif HAS_LOCAL && OPTION(<top.h>)\n#define FOUND 1\n#endif\n"
    )
    touch(cli, "user/local.h")
    touch(cli, "top.h")
    head = '#include "macros/has.h"\n#include "user/user.h"'
    assert holds(cli, head, "FOUND", "-I.", "-D", "OPTION(x)=__has_include(x)")


def test_a_probe_that_cannot_be_followed_is_an_error(cli):
    doubling = "".join(f"#define M{i + 1}(x) (M{i}(x) || M{i}(x))\n" for i in range(20))
    source = "#define M0(x) __has_include(x)\n" + doubling + BRANCH.format("M20(<a.h>)")
    result = cli("compile", "-", "--arch", "gfx942", input=source, status=2)
    assert "cannot tell which headers 'M20(<a.h>)' asks about" in result.stderr
