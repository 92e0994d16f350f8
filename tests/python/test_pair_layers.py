"""attnjit.torch's pair layers, and the drop-in for cuEquivariance's triangle multiplication."""

import pytest

torch = pytest.importorskip("torch")

import attnjit
from attnjit.torch.cuequivariance import triangle_multiplicative_update
from pair_reference import LAYERS, apply, exact_update, make_weights
from reference import BF16, FP16, FP32, dtype_name, error

BOUNDS = {BF16: 3e-3, FP16: 1.5e-3, FP32: 1.5e-3}
ONE_OF_EACH = ["ending", "incoming", "transition"]


def make(name, device, dtype=BF16, tokens=21, channels=128, hidden=128):
    x = torch.randn(tokens, tokens, channels, device=device).to(dtype)
    mask = torch.rand(tokens, tokens, device=device) < 0.8
    mask[-1] = mask[:, -1] = False
    return x, mask, make_weights(name, device, channels, hidden)


@pytest.mark.parametrize("name", LAYERS)
def test_full_precision_and_its_gradients_match_float64(device, name):
    x, mask, weights = make(name, device, FP32)
    leaves = [x.requires_grad_(), weights["out_weight"].requires_grad_()]
    found, expected = apply(name, x, mask, weights), exact_update(name, x, mask, weights)
    assert error(found, expected) <= 1e-5
    seed = torch.randn_like(found) * mask[..., None]
    ours = torch.autograd.grad(found, leaves, seed)
    for gradient, exact in zip(
        ours, torch.autograd.grad(expected, leaves, seed.double()), strict=True
    ):
        assert error(gradient, exact) <= 2e-5


@pytest.mark.parametrize("dtype", [BF16, FP16, FP32], ids=dtype_name)
@pytest.mark.parametrize("name", LAYERS)
def test_the_kernels_match_float64(gpu, name, dtype):
    x, mask, weights = make(name, gpu, dtype, tokens=77)
    found = apply(name, torch.stack([x.flip(0), x])[:, None], mask, weights, precision="tf32")
    assert attnjit.counters().calls > 0 and found.dtype == dtype
    assert error(found[1, 0], exact_update(name, x, mask, weights)) <= BOUNDS[dtype]


@pytest.mark.parametrize("width", [128, 96])
@pytest.mark.parametrize("name", LAYERS)
def test_the_kernels_of_full_precision_match_float64(gpu, name, width):
    x, mask, weights = make(name, gpu, FP32, tokens=77, channels=width)
    found = apply(name, x, mask, weights)
    assert attnjit.counters().calls == 1
    assert error(found, exact_update(name, x, mask, weights)) <= 2e-6


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_in_place_gives_the_bits_of_a_copy_whatever_the_strides(device, name):
    x, mask, weights = make(name, device, FP32)
    options = {"residual": True, "precision": "tf32"}
    expected = apply(name, x, mask, weights, **options)
    assert error(expected, x + exact_update(name, x, mask, weights)) <= BOUNDS[FP32]
    views = [x.clone()]
    if device != "cpu":
        views += [x.transpose(0, 1).contiguous().transpose(0, 1), x.mT.contiguous().mT]
    for view in views:
        version = view._version
        assert apply(name, view, mask, weights, inplace=True, **options) is view
        assert torch.equal(view, expected) and view._version > version


def test_trimul_in_halves_matches_float64(gpu):
    x, mask, weights = make("outgoing", gpu, FP16, tokens=70)
    many = x.expand(160, *x.shape)  # whose factors and product take more than a gigabyte
    found = apply("outgoing", many, mask, weights)[-1]
    assert attnjit.counters().calls == 3
    assert error(found, exact_update("outgoing", x, mask, weights)) <= BOUNDS[FP16]


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_changed_weight_is_seen(gpu, name):
    x, mask, weights = make(name, gpu)
    before = apply(name, x, mask, weights)
    weights["out_weight"].data.mul_(-2)
    assert torch.equal(apply(name, x, mask, weights), -2 * before)


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_autocast_compiling_and_capture_give_the_eager_bits(gpu, name):
    x, mask, weights = make(name, gpu, FP32)
    expected = apply(name, x, mask, weights, residual=True, precision="tf32")

    def twice(z):
        with torch.autocast(gpu, BF16):
            first = apply(name, z, mask, weights, residual=True)
            return first, apply(name, z.clone(), mask, weights, residual=True, inplace=True)

    compiled = torch.compile(twice, fullgraph=True, backend="aot_eager")
    assert all(torch.equal(found, expected) for found in (*twice(x), *compiled(x)))
    source, graph = torch.zeros_like(x), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = twice(source)
    source.copy_(x)
    graph.replay()
    assert all(torch.equal(found, expected) for found in captured)


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_another_width_is_named(gpu, name):
    with pytest.raises(attnjit.Error, match="channels is 80") as caught:
        apply(name, *make(name, gpu, channels=80))
    assert caught.value.status == "unsupported"


def as_cuequivariance(w):
    return {
        "p_in_weight": torch.cat([w["a_weight"], w["b_weight"]]),
        "g_in_weight": torch.cat([w["a_gate_weight"], w["b_gate_weight"]]),
        "p_out_weight": w["out_weight"],
        "g_out_weight": w["gate_weight"],
        **{f"norm_in_{n}": w[f"norm_{n}"] for n in ("weight", "bias")},
        **{f"norm_out_{n}": w[f"out_norm_{n}"] for n in ("weight", "bias")},
    }


@pytest.mark.parametrize("width", [128, 80])
@pytest.mark.parametrize("direction", ["outgoing", "incoming"])
def test_the_drop_in_matches_float64_at_any_width(device, direction, width):
    x, mask, weights = make(direction, device, FP32, channels=width, hidden=width)
    torch.set_float32_matmul_precision("highest" if device == "cpu" else "high")
    found = triangle_multiplicative_update(
        x[None], direction, mask[None], **as_cuequivariance(weights)
    )
    assert error(found[0], exact_update(direction, x, mask, weights)) <= BOUNDS[FP32]
    if device != "cpu" and torch.cuda.is_tf32_supported():
        assert attnjit.counters().calls == (2 if width == 128 else 0)


def test_the_drop_in_takes_biases(device):
    x, mask, weights = make("outgoing", device, FP32)
    arguments = as_cuequivariance(weights | {"out_weight": 0 * weights["out_weight"]})
    arguments |= {"g_out_weight": 0 * weights["gate_weight"], "precision": "tf32"}
    p, g = torch.randn(2, 128, device=device)
    found = triangle_multiplicative_update(x, mask=mask, p_out_bias=p, g_out_bias=g, **arguments)
    assert error(found, (p * g.sigmoid()).expand_as(x)) <= 1e-6


def test_a_block_runs_at_5000_tokens_in_three_copies_of_extra_memory(gpu, record_property):
    tokens = 5000
    if torch.cuda.mem_get_info()[0] < 32 << 30:
        pytest.skip("needs 32 GiB")
    z = torch.randn(tokens, tokens, 128, device=gpu, dtype=BF16)
    real = torch.arange(tokens, device=gpu) < tokens - 20
    mask = real & real[:, None]
    rows, columns = [0, 2499, 2500, 4300, 4979, 4999], [1, 2047, 3400, 4979, 4999]
    for name in ("outgoing", "incoming", "starting", "ending-transposed-bias", "transition"):
        weights = make_weights(name, gpu, hidden=512 if name == "transition" else 128)
        before = z[rows][:, columns].double()
        expected = before + exact_update(name, z, mask, weights, rows, columns)
        torch.cuda.reset_peak_memory_stats()
        apply(name, z, mask, weights, residual=True, inplace=True)
        copies = (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / z.nbytes
        found = error(z[rows][:, columns], expected)
        record_property(name, f"{copies:.2f} copies, error {found:.1e}")
        assert copies <= 3 and found <= BOUNDS[BF16] < error(before, expected) / 10
    assert z.sum(dtype=FP32).isfinite()
