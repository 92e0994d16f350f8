"""OpenFold3's own pair layers, with and without attnjit.patch()."""

import copy

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("openfold3")

from openfold3.core.model.latent.base_blocks import PairBlock
from openfold3.core.model.layers import triangular_multiplicative_update as update
from openfold3.core.model.layers.transition import SwiGLUTransition
from openfold3.core.model.layers.triangular_attention import TriangleAttention

import attnjit
from reference import BF16, FP32, dtype_name, error

pytestmark = pytest.mark.filterwarnings("ignore:OpenFold3 Triton evoformer kernel")
TOKENS, REAL = 76, 69
TRITON = {"use_triton_triangle_kernels": True}
IN_PLACE = {"inplace_safe": True, **TRITON}

# Each layer, and the options of the model's default path.
LAYERS = {
    "starting": (lambda: TriangleAttention(128, 32, 4), TRITON),
    "ending": (lambda: TriangleAttention(128, 32, 4, False), {"transpose_bias": True, **TRITON}),
    "outgoing": (lambda: update.TriangleMultiplicationOutgoing(128, 128), IN_PLACE),
    "incoming": (lambda: update.TriangleMultiplicationIncoming(128, 128), IN_PLACE),
    "fused-weights": (lambda: update.FusedTriangleMultiplicationIncoming(64, 64), {}),
    "transition": (lambda: SwiGLUTransition(128, 4), {}),
}


def randomised(module, device):
    for name, weight in module.named_parameters():
        if weight.ndim == 2:
            torch.nn.init.normal_(weight, std=weight.shape[1] ** -0.5)
        else:
            torch.nn.init.normal_(weight, mean=float(name.endswith("weight")), std=0.3)
    return module.to(device).eval()


def inputs(device, channels, values="normal"):
    z = torch.randn(1, TOKENS, TOKENS, channels, device=device)
    if values == "large":
        z *= 1e4
    elif values == "outlier":
        z[..., 5] *= 1000
    elif values == "zero-rows":
        z[:, ::3] = 0
    real = torch.arange(TOKENS, device=device) < REAL
    return z, (real & real[:, None]).float()[None]


@pytest.mark.parametrize("dtype", [FP32, BF16], ids=dtype_name)
@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_a_layer_is_about_as_accurate_as_the_default_path(tf32_gpu, name, dtype, record_property):
    build, options = LAYERS[name]
    layer = randomised(build(), tf32_gpu)
    wide = copy.deepcopy(layer).double()
    torch.set_float32_matmul_precision("high")
    for values in ("normal", "large", "outlier", "zero-rows"):
        z, mask = inputs(tf32_gpu, 64 if name == "fused-weights" else 128, values)
        z = z.to(dtype)
        plain = {key: value for key, value in options.items() if key not in IN_PLACE}
        exact = wide(z.double(), mask.double(), **plain)[:, :REAL, :REAL]
        with torch.autocast(tf32_gpu, BF16, enabled=dtype == BF16):
            stock = error(layer(z.clone(), mask, **options)[:, :REAL, :REAL], exact)
            with attnjit.patch(quiet=True):
                found = layer(z.clone(), mask, **options)
        ours = error(found[:, :REAL, :REAL], exact)
        record_property(values, f"{ours:.1e}/{stock:.1e}")
        assert ours <= 1.5 * stock and found.isfinite().all()
    assert attnjit.counters().calls >= 4


def block(device, channels=128):
    return randomised(PairBlock(channels, 128, 32, 4, "swiglu", 4, 0.25, False, 1e9), device)


@pytest.mark.parametrize("in_place", [False, True])
@torch.no_grad()
def test_a_block_adds_its_updates_as_the_stock_one_does(gpu, in_place):
    module, (z, mask) = block(gpu), inputs(gpu, 128)
    expected, given = module(z.clone(), mask), z.clone()
    with attnjit.patch(quiet=True, precision="tf32"):
        found = module(given, pair_mask=mask, inplace_safe=in_place, chunk_size=16)
    assert attnjit.counters().calls == 7
    assert error(found - z, expected - z) <= 2e-3
    assert torch.equal(given, found if in_place else z)


@pytest.mark.parametrize("why", ["gradient", "width"])
def test_other_blocks_keep_their_own_layers(gpu, why):
    channels = 80 if why == "width" else 128
    module, (z, mask) = block(gpu, channels), inputs(gpu, channels)
    with torch.set_grad_enabled(why == "gradient"):
        expected = module(z, mask)
        with attnjit.patch(quiet=True, precision="tf32"):
            found = module(z, mask)
    assert attnjit.counters().calls == 2  # the cores of attention
    assert error(found, expected) <= 1e-3
