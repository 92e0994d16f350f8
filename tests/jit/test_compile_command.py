"""`attnjit compile`, with real hiprtc and NVRTC."""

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
    write(cli, {"fill.hip": FILL, "a/x.h": "1", "b/x.h": "2", "a/a.h": '#include "x.h"'})
    write(cli, {"b/b.h": '#include "x.h"', "clash.hip": '#include "a/a.h"\n#include "b/b.h"'})
    (cli.folder / "utf16.hip").write_text(FILL, encoding="utf-16")
    for args, cause in [
        (["absent.hip", "--arch", "gfx942"], "absent.hip"),
        (["fill.hip", "--arch", "voodoo"], "unknown target 'voodoo'"),
        (["fill.hip", "--arch", "gfx942,sm_90", "-o", "out"], "one --arch"),
        (["fill.hip", "--arch", "gfx942", "--option=-I."], "pass them as headers"),
        (["clash.hip", "--arch", "gfx942"], "two different files"),
        (["utf16.hip", "--arch", "gfx942"], "UTF-8"),
    ]:
        assert cause in cli("compile", *args, status=2).stderr
