"""attnjit's stand-ins for HIP's headers, beside the real ones of ROCm 7.2 and 6.4."""

import re

import pytest
from debian_rocm import RELEASES, Rocm

# hip_runtime_api.h is left out: the real one does not compile under hiprtc.
STAND_INS = """channel_descriptor device_functions driver_types hip_bfloat16 hip_common hip_complex
hip_cooperative_groups hip_fp16 hip_math_constants hip_runtime hip_texture_types hip_vector_types
hip_version library_types math_functions surface_types texture_types""".split()

TABLE = """
#define TEXT_(...) #__VA_ARGS__
#define TEXT(...) TEXT_(__VA_ARGS__)
extern "C" __global__ void k(const char** table) {{ *table = "" {rows}; }}
"""


def macros_after(cli, headers, names, *options):
    """What each of the names that is a macro expands to."""
    rows = "".join(f'\n#ifdef {name}\n"@@{name}=" TEXT({name}) "\\n"\n#endif\n' for name in names)
    source = "".join(f"#include <hip/{header}.h>\n" for header in headers) + TABLE.format(rows=rows)
    cli("compile", "-", "--arch", "gfx942", "-o", "table", *options, input=source)
    return dict(re.findall(r"@@(\w+)=(.*)\n", (cli.folder / "table").read_text("latin-1")))


@pytest.mark.parametrize("release", RELEASES)
def test_each_stand_in_has_the_macros_of_the_real_header(cli, use_rocm, release):
    use_rocm(release)
    include = Rocm.get(release).headers()
    texts = (file.read_text("latin-1") for file in include.rglob("*.h"))
    names = sorted({name for text in texts for name in re.findall(r"#\s*define\s+(\w+)", text)})
    for header in STAND_INS:
        # Under hipcc, the real hip_runtime.h includes hip_version.h.
        real = [header, "hip_version"] if header == "hip_runtime" else [header]
        expected = macros_after(cli, real, names, "-I", include)
        assert len(expected) > 100
        assert macros_after(cli, [header], names) == expected, header
