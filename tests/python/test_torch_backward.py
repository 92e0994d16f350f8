import functools

import pytest

torch = pytest.importorskip("torch")

from torch.utils.checkpoint import checkpoint

import attnjit
from attnjit.torch import attention, prepare
from reference import (
    BF16,
    BOUNDS,
    FP32,
    TF32_BOUND,
    dtype_name,
    error,
    gradients,
    in_float64,
    make,
    stock,
)

ALL = ("q", "k", "v", "bias", "gate")


@pytest.fixture
def check(record_property):
    """Each gradient's error against float64 is at most twice stock PyTorch's in the same dtype."""

    def compare(x, grad_out=None, names=ALL, function=attention):
        if grad_out is None:
            grad_out = torch.randn_like(stock(**x))
        expected = gradients(stock, in_float64(x), grad_out, names)
        ours, theirs = (gradients(f, x, grad_out, names) for f in (function, stock))
        errors = {n: (error(ours[n], g), error(theirs[n], g)) for n, g in expected.items()}
        figures = " ".join(f"{n} {a:.1e}/{b:.1e}" for n, (a, b) in errors.items())
        record_property("ours/stock", figures)
        # The second bound fails a gradient of zeros even where stock PyTorch is far off.
        assert all(a <= min(2 * b, 0.5) for a, b in errors.values()), figures
        assert all(ours[name].dtype == x[name].dtype for name in ours)

    return compare


SHAPES = {
    "triangle": {},
    "template": {"dim": 16},
    "single": {"leading": (1,), "heads": 16, "dim": 24},
    "diffusion": {"leading": (1, 5), "heads": 16, "dim": 48},
    "cross": {"queries": 32, "keys": 128},
}


@pytest.mark.parametrize("dtype", BOUNDS, ids=dtype_name)
@pytest.mark.parametrize("shape", SHAPES)
def test_gradients(gpu, check, shape, dtype):
    check(make(gpu, dtype, **SHAPES[shape]))


@pytest.mark.parametrize("shape", SHAPES)
def test_tf32_gradients(gpu, shape, record_property):
    x = make(gpu, FP32, **SHAPES[shape])
    grad_out = torch.randn_like(x["q"])
    ours = gradients(functools.partial(attention, precision="tf32"), x, grad_out)
    errors = {n: error(ours[n], g) for n, g in gradients(stock, in_float64(x), grad_out).items()}
    record_property("ours", " ".join(f"{name} {value:.1e}" for name, value in errors.items()))
    assert all(value <= TF32_BOUND for value in errors.values()), errors


def test_gradients_on_the_cpu(check):
    check(make("cpu"))


@pytest.mark.parametrize("length", [184, 292])
def test_masks_at_lengths_that_gave_nan_elsewhere(gpu, check, length):
    x = make(gpu, leading=(1, length), queries=length)
    x["mask"][..., -40:] = -1e9
    check(x)


@pytest.mark.parametrize("dtype", [BF16, FP32], ids=dtype_name)
@pytest.mark.parametrize("source", ["bias", "q"])
def test_logits_near_1000(gpu, check, dtype, source):
    x = make(gpu, dtype)
    if source == "bias":
        x["bias"] += 1000
    else:
        x["q"][..., 0], x["k"][..., 0] = 76, 76
    check(x)


@pytest.mark.parametrize("dtype", [BF16, FP32], ids=dtype_name)
def test_fully_masked_rows(gpu, check, dtype):
    x = make(gpu, dtype)
    x["mask"][:, 1] = -1e9
    check(x)


@pytest.mark.parametrize("layout", ["rows swapped", "dim outermost", "constant"])
def test_output_gradient_may_have_any_strides(gpu, check, layout):
    x = make(gpu)
    b, r, h, n, d = x["q"].shape
    grad_out = {
        "rows swapped": torch.randn(b, n, h, r, d, device=gpu).to(BF16).transpose(1, 3),
        "dim outermost": torch.randn(b, r, h, d, n, device=gpu).to(BF16).mT,
        "constant": torch.ones((), device=gpu, dtype=BF16).expand(b, r, h, n, d),
    }[layout]
    check(x, grad_out)


@pytest.mark.parametrize("names", [("q", "k", "v"), ("bias",), ("v", "gate")], ids="-".join)
def test_some_inputs_need_no_gradient(gpu, check, names):
    check(make(gpu), names=names)


def test_without_bias_mask_and_gate(gpu, check):
    check({name: t for name, t in make(gpu).items() if name in ("q", "k", "v")})


def test_a_mask_gets_its_gradient_if_it_needs_one(gpu, check):
    x = make(gpu)
    x["mask"] = torch.randn_like(x["mask"])
    check(x, names=(*ALL, "mask"))


@pytest.mark.parametrize(
    "shape",
    [
        (4, 76, 76),
        (2, 3, 2, 4, 76, 76),
        (2, 1, 2, 4, 76, 76),
        (1, 3, 1, 4, 76, 76),
        (3, 1, 1, 1, 76),
    ],
    ids=str,
)
def test_bias_gradient_sums_over_every_broadcast(gpu, check, shape):
    x = make(gpu, leading=(2, 3, 2))
    check(x | {"bias": torch.randn(shape, device=gpu).to(BF16)})


def test_bias_may_be_float32(gpu, check):
    x = make(gpu)
    check(x | {"bias": x["bias"].float()})


def test_keys_and_values_may_be_broadcast(gpu, check):
    x = make(gpu)
    check(x | {"k": x["k"][:, :, :1], "v": x["v"][:1]})


@pytest.mark.parametrize("sizes", [{"leading": (2, 0)}, {"queries": 0, "keys": 5}, {"keys": 0}])
def test_empty_sums_give_zeros(device, sizes):
    x = make(device, **sizes)
    assert torch.equal(attention(**x), torch.zeros_like(x["q"]))
    for name, gradient in gradients(attention, x, torch.ones_like(x["q"])).items():
        assert torch.equal(gradient, torch.zeros_like(x[name])), name


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_changes_no_bit(device, reentrant):
    x = make(device)
    expected = gradients(attention, x, torch.ones_like(x["q"]))
    q, k, v, bias, gate = leaves = [x[name].requires_grad_() for name in ALL]

    def attend(q, k, v, bias, gate):
        return attention(q, k, v, bias, x["mask"], gate=gate)

    checkpoint(attend, q, k, v, bias, gate, use_reentrant=reentrant).sum().backward()
    assert all(torch.equal(t.grad, expected[name]) for name, t in zip(ALL, leaves, strict=True))


def test_every_run_gives_the_same_bits(gpu):
    x = make(gpu, leading=(1, 184), queries=184)
    grad_out = torch.randn_like(x["q"])
    first, *others = (gradients(attention, x, grad_out) for _ in range(5))
    assert all(torch.equal(other[name], first[name]) for other in others for name in ALL)


def test_generic_and_exact_variants_give_the_same_gradients(gpu, tmp_path):
    attnjit.configure(cache_dir=tmp_path, on_miss="background")
    x = make(gpu, queries=203)
    grad_out = torch.randn_like(x["q"])
    generic = gradients(attention, x, grad_out)
    served = attnjit.counters().generic_launches
    prepare(**x | {name: x[name].detach().requires_grad_() for name in ALL})
    exact = gradients(attention, x, grad_out)
    assert attnjit.counters().generic_launches == served > 0
    assert all(torch.equal(exact[name], generic[name]) for name in ALL)


def test_memory_grows_no_faster_than_the_inputs(gpu):
    def peak_over_input(length):
        x = make(gpu, leading=(1, length), queries=length)
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        gradients(attention, x, x["gate"])
        return (torch.cuda.max_memory_allocated() - before) / x["q"].nbytes

    # A buffer of scores would double the ratio.
    assert peak_over_input(584) <= 1.2 * peak_over_input(292)


def test_a_graph_captures_a_training_step(gpu):
    x = make(gpu)
    grad_out = torch.randn_like(x["q"])
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        gradients(attention, x, grad_out)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = gradients(attention, x, grad_out)
    x["v"].normal_()
    graph.replay()
    expected = gradients(attention, x, grad_out)
    assert all(torch.equal(captured[name], expected[name]) for name in ALL)
