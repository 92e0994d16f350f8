"""A pytest plugin that runs OpenFold3's own kernel tests on attnjit's drop-ins.

    PYTHONPATH=tests/python pytest -p openfold3_swap --noconftest \\
        --pyargs openfold3.tests.test_kernels

Those tests compare a kernel with the stock path, so only the kernels are swapped: Triton's,
DeepSpeed's and cuEquivariance's. A test that does not reach attnjit fails.
"""

import pytest
from openfold3.core.model.primitives import attention
from openfold3.tests.utils import compare_utils

import attnjit
from attnjit.torch import cuequivariance, deepspeed, openfold3

# These use cuEquivariance's triangle multiplication, which attnjit does not replace.
NOT_ATTENTION = ("cueq_tri_mult", "pairformer_cueq", "template_stack_cueq")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: OpenFold3's own mark")
    attention.TritonEvoformer = attention.TritonEvoformerDynamic = openfold3.TritonEvoformer
    attention.DS4Sci_EvoformerAttention = deepspeed.DS4Sci_EvoformerAttention
    attention.triangle_attention = cuequivariance.triangle_attention
    attention.cueq_would_fall_back = lambda **_: False
    attention.TRITON_AVAILABLE = attention.ds4s_is_installed = attention.cueq_is_installed = True
    for peer in ("triton", "ds4s", "cueq"):
        setattr(compare_utils, f"skip_unless_{peer}_installed", lambda: lambda test: test)


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if not any(word in item.name for word in NOT_ATTENTION)]


@pytest.fixture(autouse=True)
def reaches_attnjit():
    before = attnjit.counters().calls
    yield
    assert attnjit.counters().calls > before
