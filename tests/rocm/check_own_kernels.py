"""Users' own sources on the later ROCm releases, whose built-in header differs from 6.3's."""

from pathlib import Path

import pytest

STANDARD = Path(__file__).parent.parent / "jit/sources/standard.hip"


@pytest.mark.parametrize("release", ["6.4", "7.2"])
def test_headers_expressions_and_features_work(cli, use_rocm, release):
    use_rocm(release)
    source = f"""#include "{STANDARD}"
#if __has_include(<sys/types.h>)
#error the host is in sight
#endif
template <class T> __global__ void scale(T* p, T s) {{ *p *= s; }}
"""
    args = ["compile", "-", "--instantiate", "scale<float>", "--arch"]
    (code,) = cli.json(*args, "gfx942:xnack+", input=source)["code_objects"]
    assert (code["symbols"], code["log"]) == ({"scale<float>": "_Z5scaleIfEvPT_S0_"}, "")
    assert "no feature xnack" in cli(*args, "gfx1100:xnack+", input=source, status=1).stderr
