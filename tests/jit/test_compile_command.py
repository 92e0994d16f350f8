"""`attnjit compile`, with real hiprtc and NVRTC."""

import json
import shutil
from pathlib import Path

import pytest

SOURCES = Path(__file__).parent / "sources"

SAXPY = """\
#include <hip/hip_runtime.h>
#include <hip/hip_fp16.h>
#include "lib/scale.h"
#include <block.h>

extern "C" __global__ void saxpy(const __half* x, float* y) {
  __shared__ float staged[kBlock];
  staged[threadIdx.x] = y[blockIdx.x * kBlock + threadIdx.x];
  __syncthreads();
  y[threadIdx.x] = scale(expf(__half2float(x[threadIdx.x]))) + staged[kBlock - 1 - threadIdx.x];
}
"""

FILL = 'extern "C" __global__ void fill(int* x) { x[threadIdx.x] = 1; }\n'


def write(cli, files):
    for name, text in files.items():
        path = cli.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def test_ordinary_hip_source_is_cached_by_its_headers_and_defines(cli):
    write(
        cli,
        {
            "src/saxpy.hip": SAXPY,
            "src/lib/scale.h": '#include "factor.h"\n__device__ float scale(float x){return F*x;}',
            "src/lib/factor.h": "#define F 2\n",
            "include/block.h": "constexpr int kBlock = BLOCK;\n",
        },
    )

    def build(block, *more):
        args = ["src/saxpy.hip", "--arch", "MI300X", "-I", "include", "-D", f"BLOCK={block}"]
        return cli.json("compile", *args, *more)["code_objects"][0]

    first = build(64, "--output", "saxpy.hsaco")
    assert (first["target"], first["compiled"]) == ("gfx942", True)
    assert [(k["kernel"], k["lds_bytes"]) for k in first["kernels"]] == [("saxpy", 256)]
    assert (cli.folder / "saxpy.hsaco").read_bytes()[:4] == b"\x7fELF"
    assert build(64) == {**first, "compiled": False}
    assert build(128)["kernels"][0]["lds_bytes"] == 512
    write(cli, {"src/lib/factor.h": "#define F 3\n"})
    assert build(64)["compiled"]


def test_a_bundle_carries_your_own_kernels(cli):
    args = ["compile", "-", "--arch", "gfx1100,sm_90"]
    built = cli.json(*args, input=FILL)["code_objects"]
    cli("bundle", "export", "own.bundle")
    env = {"ATTNJIT_CACHE_DIR": cli.folder / "empty", "ATTNJIT_BUNDLES": cli.folder / "own.bundle"}
    carried = cli.json(*args, input=FILL, env=env)["code_objects"]
    assert carried == [{**code, "compiled": False} for code in built]


def test_a_compile_error_gives_the_log_and_writes_no_file(cli):
    result = cli("compile", "-", "--arch", "gfx942", "-o", "out", input="int x = y;", status=1)
    assert "undeclared identifier 'y'" in result.stderr
    assert not (cli.folder / "out").exists()


def test_bad_input_is_a_usage_error(cli):
    write(cli, {"fill.hip": FILL})
    (cli.folder / "utf16.hip").write_text(FILL, encoding="utf-16")
    for args, cause in [
        (["absent.hip", "--arch", "gfx942"], "absent.hip"),
        (["fill.hip", "--arch", "voodoo"], "unknown target 'voodoo'"),
        (["fill.hip", "--arch", "gfx942,sm_90", "-o", "out"], "one --arch"),
        (["fill.hip", "--arch", "gfx942", "--option=-I."], "pass them as headers"),
        (["fill.hip", "--arch", "gfx942", "--option=-Wp,-DA,-I."], "pass them as headers"),
        (["fill.hip", "--arch", "gfx942", "--option=-fplugin=a.so"], "loads a plugin"),
        (["fill.hip", "--arch", "gfx942", "--option=--offload-arch=gfx90a"], "other than"),
        (["fill.hip", "--arch", "gfx942:xnack+", "-X--offload-arch=gfx942:xnack-"], "other than"),
        (["fill.hip", "--arch", "gfx942:xnack"], "wrong feature"),
        (["fill.hip", "--arch", "gfx942:"], "wrong feature"),
        (["fill.hip", "--arch", "gfx942", "--instantiate", "a\nb"], "no name expression"),
        (["utf16.hip", "--arch", "gfx942"], "UTF-8"),
    ]:
        assert cause in cli("compile", *args, status=2).stderr


def test_json_is_json_on_failure(cli):
    write(cli, {"half.hip": FILL + "#ifdef __gfx90a__\n#error not here\n#endif\n"})
    report = cli.json("compile", "half.hip", "--arch", "gfx942,gfx90a", status=1)
    assert "not here" in report["error"]
    assert [code["target"] for code in report["code_objects"]] == ["gfx942"]
    assert "absent" in cli.json("compile", "absent", "--arch", "gfx942", status=2)["error"]


@pytest.mark.parametrize("arch", ["gfx942", "sm_80"])
def test_symbols_and_warnings_come_from_a_bundle_too(cli, arch):
    source = "#warning mind the gap\ntemplate <class T> __global__ void scale(T* p, T s) {*p *= s;}"
    args = ["compile", "-", "--arch", arch, "--instantiate", "scale<float>", "&scale<float>"]
    args += ["--instantiate", "scale<int>"]
    first = cli.json(*args, "-o", "first", input=source)
    assert first["symbols"] == {
        "scale<float>": "_Z5scaleIfEvPT_S0_",
        "&scale<float>": "_Z5scaleIfEvPT_S0_",
        "scale<int>": "_Z5scaleIiEvPT_S0_",
    }
    cli("bundle", "export", "own.bundle")
    env = {"ATTNJIT_CACHE_DIR": cli.folder / "empty", "ATTNJIT_BUNDLES": cli.folder / "own.bundle"}
    again = cli(*args, "-o", "again", "--json", input=source, env=env)
    assert "mind the gap" in again.stderr
    expected = {**first["code_objects"][0], "compiled": False, "symbols": first["symbols"]}
    assert json.loads(again.stdout)["code_objects"] == [expected]
    assert (cli.folder / "again").read_bytes() == (cli.folder / "first").read_bytes()
    assert b"mind the gap" not in (cli.folder / "again").read_bytes()
    assert cli.json(*args[:-2], input=source)["code_objects"][0]["compiled"]


def test_target_features_reach_the_compiler_and_the_key(cli):
    def build(arch, *more):
        args = ["compile", "-", "--arch", arch, "-o", "out", *more]
        return cli.json(*args, input=FILL)["code_objects"][0]["key"]

    key = build("gfx942:xnack+:sramecc-")
    assert b"amdgcn-amd-amdhsa--gfx942:sramecc-:xnack+" in (cli.folder / "out").read_bytes()
    assert build("MI300X", "--option=--offload-arch=gfx942:sramecc-:xnack+") == key
    assert build("gfx942") == build("gfx942", "--option=--offload-arch=gfx942") != key
    assert build("sm_80") == build("A100", "--option=-arch=sm_80")
    refused = cli("compile", "-", "--arch", "gfx1100:xnack+", input=FILL, status=1)
    assert "gfx1100 has no feature xnack" in refused.stderr


def test_the_standard_headers_work(cli):
    report = cli.json("compile", SOURCES / "standard.hip", "--arch", "gfx942,sm_80")
    assert [code["log"] for code in report["code_objects"]] == ["", ""]


@pytest.mark.parametrize("arch", ["gfx942", "sm_80"])
def test_a_missing_header_comes_with_advice(cli, arch):
    for name, advice in [("sys/types.h", "with -I"), ("vector", "not among the standard headers")]:
        source = f"#include <{name}>"
        assert advice in cli("compile", "-", "--arch", arch, input=source, status=1).stderr


# Its shared memory tells what the headers made of SIZE.
SIZED = """
extern "C" __global__ void k(char* p) { __shared__ volatile char s[SIZE]; s[*p] = 1; *p = s[1]; }
"""


def size_of(cli, *args, arch="gfx942"):
    code = cli.json("compile", *args, "--arch", arch)["code_objects"][0]
    return code["kernels"][0]["lds_bytes"], code["compiled"]


@pytest.mark.parametrize("arch", ["gfx942", "sm_80"])
def test_a_real_header_tree_works_wherever_it_lies(cli, arch):
    files = {
        "src/k.hip": '#include "../common/a.h"\n#include <fft/fft.h>\n#include <rng/rng.h>\n'
        '#include "empty.h"\n#include "void/../../include/fft/config.h"\n#include <link/fft.h>\n'
        "#include <wrapped.h>\n#define SIZE (A + kRadix + ROUNDS + INNER + OUTER)\n" + SIZED,
        "src/empty.h": "",
        "src/void/unused.h": "",
        "common/a.h": "#define A 16\n",
        "include/fft/fft.h": '#pragma once\n#include "config.h"\nstruct Once {};\n',
        "include/fft/config.h": "#pragma once\nconstexpr int kRadix = 32;\n",
        "include/rng/rng.h": '/* a\n */ # /**/ inc\\\r\nlude "config.h"\n',
        "include/rng/config.h": "#define ROUNDS 64\n",
        "include/wrapped.h": "#define OUTER 128\n#include_next <wrapped.h>\n",
        "more/wrapped.h": "#define INNER 256\n",
    }
    write(cli, {f"one/{name}": text for name, text in files.items()})
    (cli.folder / "one/include/link").symlink_to("fft")
    shutil.copytree(cli.folder / "one", cli.folder / "far/two", symlinks=True)

    def build(top):
        return size_of(cli, f"{top}/src/k.hip", f"-I{top}/include", f"-I{top}/more", arch=arch)

    assert build("one") == (496, True)
    assert build("far/two") == (496, False)
    write(cli, {"one/include/rng/config.h": "#define ROUNDS 0\n"})
    assert build("one") == (432, True)


@pytest.mark.parametrize("arch", ["gfx942", "sm_80"])
def test_a_header_named_by_a_macro_is_never_stale(cli, arch):
    source = '#ifndef CONFIG\n#define CONFIG "default.h"\n#endif\n#include CONFIG\n' + SIZED
    write(cli, {"k.hip": source, "default.h": "", "etc/config.h": '#include "size.h"'})
    args = ["k.hip", "-D", f'CONFIG="{cli.folder}/etc/config.h"']
    for size in 16, 32:
        write(cli, {"etc/size.h": f"#define SIZE {size}"})
        assert size_of(cli, *args, arch=arch) == (size, True)
    assert size_of(cli, *args, arch=arch) == (32, False)


def test_files_saved_on_windows_compile(cli):
    write(cli, {"k.hip": '\ufeff#include "a.h"\r\n' + SIZED, "a.h": "\ufeff#define SIZE 16\r\n"})
    assert [size_of(cli, "k.hip", arch=arch) for arch in ("gfx942", "sm_80")] == [(16, True)] * 2


def test_macros_build_names_by_pasting_and_by_target(cli):
    source = """
#include "macros.h"
#include STRING(JOIN(impl/wave, WAVE).h)
#include ANGLED
#if __has_include(STRING(extra.h))
#include "extra.h"
#endif
#define SIZE (BASE + MORE)
"""
    macros = """
#define STRING(...) STRING_(__VA_ARGS__)
#define STRING_(...) #__VA_ARGS__
#define JOIN(a, b) JOIN_(a, b)
#define JOIN_(a, b) a##b
#define ANGLED <ROOT/more.h>
#ifdef __gfx942__
#define WAVE 64
#else
#define WAVE 32
#endif
"""
    files = {f"impl/wave{n}.h": f"#define BASE {n}" for n in (32, 64)}
    write(
        cli, {"k.hip": source + SIZED, "macros.h": macros, "i/r/more.h": "#define MORE 4", **files}
    )
    args = ["k.hip", "-I", "i", "-D", "ROOT=r"]
    assert size_of(cli, *args) == (68, True)
    assert size_of(cli, *args, arch="gfx1100") == (36, True)
    write(cli, {"extra.h": "#undef MORE\n#define MORE 8"})
    assert size_of(cli, *args) == (72, True)


def test_macros_without_end_do_not_hold_the_scan_up(cli):
    doubling = [f"#define M{i + 1}(x) M{i}(M{i}(x x) x##x)\n#define M{i}(x) #x" for i in range(60)]
    source = "#if 0\n" + "\n".join(doubling) + "\n#include M60(a)\n#endif\n" + FILL
    cli("compile", "-", "--arch", "gfx942", input=source)


@pytest.mark.parametrize("arch", ["gfx942", "sm_80"])
def test_the_compiler_sees_no_file_that_the_scan_missed(cli, arch):
    # Only the compiler knows that __LINE__ is 6.
    name = f"STRING({cli.folder}/__LINE__/size.h)"
    source = f"""#define STRING_(x) #x
#define STRING(x) STRING_(x)
#if __has_include(<sys/types.h>)
#error the host is in sight
#endif
#include {name}
"""
    write(cli, {"6/size.h": "#define SIZE 16"})
    error = cli("compile", "-", "--arch", arch, input=source + SIZED, status=1).stderr
    assert "in sight" not in error and f"holds {cli.folder}/6/size.h" in error


def test_a_record_holds_all_that_a_compile_read(cli):
    write(cli, {"t/src/k.hip": '#include "../a.h"\n#include <b.h>\n#include <cstdint>\n' + SIZED})
    write(cli, {"t/include/b.h": ""})
    (cli.folder / "t/a.h").write_bytes(b"// caf\xe9 %41\r\n#define SIZE 16 ")
    args = ["t/src/k.hip", "-I", "t/include"]
    cli("compile", *args, "--arch", "gfx942", env={"ATTNJIT_RECORD": "own.record"})
    (cli.folder / "t").rename(cli.folder / "away")

    replay = ["prewarm", "own.record", "--arch", "gfx942,gfx1100"]
    check = cli(*replay, "--check", status=1)
    assert "1 cached, 1 missing" in check.stdout and "k.hip for gfx1100" in check.stderr
    shards = [cli.json(*replay, "--shard", f"{i}/2") for i in range(2)]
    assert sorted((s["requested"], s["compiled"]) for s in shards) == [(1, 0), (1, 1)]
    assert "skipping 1 " in cli(*replay[:-1], "sm_80").stderr
    (cli.folder / "away").rename(cli.folder / "t")
    assert size_of(cli, *args, arch="gfx1100") == (16, False)

    whole = (cli.folder / "own.record").read_text()
    without_a_text = "".join(line for line in whole.splitlines(True) if "caf" not in line)
    for text, cause in [(whole[:-40], "cut short"), (without_a_text, "lacks a `text` line")]:
        write(cli, {"own.record": text})
        assert cause in cli(*replay, status=2).stderr


def test_a_plain_source_keeps_the_key_that_bundles_have_for_it(cli):
    write(cli, {"k.hip": '#include <hip/hip_runtime.h>\n#include "a/b.h"\n' + SIZED})
    write(cli, {"a/b.h": '#include "c.h"', "a/c.h": "#define SIZE N"})
    report = cli.json("compile", "k.hip", "--arch", "gfx942", "-D", "N=16")
    assert report["code_objects"][0]["key"] == "4682a610cbda0961b537ffbf6cd42184"
