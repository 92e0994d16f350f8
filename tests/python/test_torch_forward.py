import importlib
import inspect
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

torch = pytest.importorskip("torch")

import attnjit
from attnjit.torch import _launch, attention, prepare
from reference import BF16, BOUNDS, FP16, FP32, TF32_BOUND, dtype_name, error, exact, make

SHAPES = {
    "triangle": {},
    "template": {"dim": 16},
    "single": {"leading": (1,), "heads": 16, "dim": 24},
    "diffusion": {"leading": (1, 5), "heads": 16, "dim": 48},
    "cross": {"queries": 32, "keys": 128},
}


@pytest.mark.parametrize("dtype", BOUNDS, ids=dtype_name)
@pytest.mark.parametrize("shape", SHAPES)
def test_matches_float64(device, shape, dtype):
    x = make(device, dtype, **SHAPES[shape])
    out = attention(**x)
    assert (out.dtype, out.stride()) == (dtype, torch.empty_like(x["q"]).stride())
    assert error(out, exact(**x)) <= BOUNDS[dtype]


@pytest.mark.parametrize("absent", ["bias", "mask", "gate", "bias mask gate"])
def test_optional_arguments_may_be_left_out(device, absent):
    x = {name: t for name, t in make(device).items() if name not in absent.split()}
    assert error(attention(**x), exact(**x)) <= BOUNDS[BF16]


@pytest.mark.parametrize("scale", [0.05, -0.1, 0, 1])
def test_scale_is_taken_as_given(device, scale):
    x = make(device, FP32) | {"scale": scale}
    assert error(attention(**x), exact(**x)) <= BOUNDS[FP32]


def test_true_in_a_boolean_mask_keeps_a_key(device):
    x = make(device)
    assert error(attention(**x | {"mask": x["mask"] == 0}), exact(**x)) <= BOUNDS[BF16]


def test_mask_may_differ_between_queries(device):
    x = make(device) | {"mask": torch.rand(2, 3, 1, 76, 76, device=device) < 0.7}
    assert error(attention(**x), exact(**x)) <= BOUNDS[BF16]


@pytest.mark.parametrize("value", [-1e9, -1e10, -math.inf, False])
def test_a_fully_masked_row_gives_the_mean_of_v(device, value):
    x = make(device, FP32)
    mask = torch.full((76,), value, device=device)
    out = attention(x["q"], x["k"], x["v"], x["bias"], mask)
    assert error(out, x["v"].mean(-2, keepdim=True).expand_as(out)) <= BOUNDS[FP32]


def test_inputs_broadcast(device):
    x = make(device)
    x |= {"q": x["q"][0], "k": x["k"][:, :, :1], "v": x["v"][:, :1], "gate": x["gate"][0, 0]}
    assert error(attention(**x), exact(**x)) <= BOUNDS[BF16]


def test_log_sum_exp_is_returned_on_request(device):
    x = make(device, FP32)
    _, lse = attention(**x, return_lse=True)
    scores = x["q"].double() @ x["k"].double().mT / math.sqrt(32) + x["bias"] + x["mask"]
    assert lse.dtype == FP32
    assert error(lse, scores.logsumexp(-1)) <= BOUNDS[FP32]


@pytest.mark.parametrize("dtype", [BF16, FP16], ids=dtype_name)
def test_autocast_chooses_the_dtype_and_leaves_bias_and_mask_alone(device, dtype):
    x = make(device, FP32)
    with torch.autocast(x["q"].device.type, dtype):
        out = attention(**x)
    cast = {name: x[name].to(dtype) for name in ("q", "k", "v", "gate")}
    assert torch.equal(out, attention(**x | cast))
    assert error(out, exact(**x | cast)) <= BOUNDS[dtype]


def test_bad_arguments_are_named(device):
    x = make(device)
    with pytest.raises(ValueError, match=r"do not broadcast: q is \[2, 3, 4, 76, 32\]"):
        attention(**x | {"k": x["k"][:, :2]})
    with pytest.raises(ValueError, match="heads, length, dim"):
        attention(x["q"][0, 0, 0], x["k"][0, 0, 0], x["v"][0, 0, 0])
    with pytest.raises(ValueError, match="precision is 'fast'"):
        attention(**x, precision="fast")


def test_arguments_that_no_kernel_takes_are_named(gpu):
    x = make(gpu)
    with pytest.raises(TypeError, match=r"bias is torch\.float64"):
        attention(**x | {"bias": x["bias"].double()})
    with pytest.raises(attnjit.Error, match="bias"):
        attention(**x | {"bias": x["bias"][..., :70]})
    with pytest.raises(attnjit.Error, match="128") as caught:
        attention(**make(gpu, dim=160))
    assert caught.value.status == "unsupported"
    with pytest.raises(ValueError, match="mask is on cpu"):
        attention(**x | {"mask": x["mask"].cpu()})


def test_lower_precision_is_a_choice(gpu):
    x = make(gpu, FP32)
    out = attention(**x, precision="bf16")
    assert out.dtype == FP32
    assert BOUNDS[FP32] < error(out, exact(**x)) <= 2 * BOUNDS[BF16]


@pytest.mark.parametrize("shape", SHAPES)
def test_tf32_keeps_ten_bits(gpu, shape):
    x = make(gpu, FP32, **SHAPES[shape])
    out = attention(**x, precision="tf32")
    assert out.dtype == FP32 and not torch.equal(out, attention(**x))
    assert error(out, exact(**x)) <= TF32_BOUND


@pytest.mark.parametrize("size", [2.0**-40, 2.0**40], ids=["tiny", "huge"])
def test_tf32_has_the_range_of_float32(gpu, size):
    x = make(gpu, FP32)
    x |= {"q": x["q"] * size, "k": x["k"] / size, "v": x["v"] * size}
    assert error(attention(**x, precision="tf32"), exact(**x)) <= TF32_BOUND


def test_tf32_changes_nothing_for_16_bit_tensors(device):
    x = make(device)
    assert torch.equal(attention(**x, precision="tf32"), attention(**x))


def test_full_precision_ignores_pytorchs_setting(gpu):
    x = make(gpu, FP32)
    torch.set_float32_matmul_precision("high")
    assert error(attention(**x), exact(**x)) <= BOUNDS[FP32]


def test_a_repeated_layout_reads_the_new_tensors(gpu):
    calls = [make(gpu) for _ in range(3)]
    shifted = torch.empty(calls[2]["q"].numel() + 1, dtype=BF16, device=gpu)[1:]
    calls[2]["q"] = shifted.view(2, 3, 76, 4, 32).transpose(2, 3).copy_(calls[2]["q"])
    for x, out in [(x, attention(**x)) for x in calls]:
        assert error(out, exact(**x)) <= BOUNDS[BF16]
    assert attnjit.counters().calls == 3


def test_a_repeated_layout_may_change_its_alignment(gpu):
    x = make(gpu, BF16)
    for offset in (1, 0, 1):
        memory = x["k"].new_empty(x["k"].numel() + offset)
        k = memory.as_strided(x["k"].shape, x["k"].stride(), offset).copy_(x["k"])
        assert error(attention(**{**x, "k": k}), exact(**x)) <= BOUNDS[BF16]


def test_inference_mode_gives_an_inference_tensor(device):
    x = make(device, BF16)
    assert not attention(**x).is_inference()
    with torch.inference_mode():
        assert attention(**x).is_inference()


def test_threads_with_equal_layouts_do_not_mix_their_tensors(gpu):
    calls = [make(gpu) for _ in range(4)]
    expected = [attention(**x) for x in calls]
    start = threading.Barrier(len(calls))

    def repeat(x):
        start.wait()
        return [attention(**x) for _ in range(100)]

    with ThreadPoolExecutor(len(calls)) as pool:
        for outs, want in zip(pool.map(repeat, calls), expected, strict=True):
            assert all(torch.equal(out, want) for out in outs)


def test_runs_on_the_current_stream(gpu):
    x = make(gpu)
    expected = attention(**x)
    late = torch.zeros_like(x["v"])
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        late.copy_(x["v"])
        out = attention(**x | {"v": late})
    torch.cuda.synchronize()
    assert torch.equal(out, expected)


def test_a_graph_captures_a_prepared_call(gpu):
    x = make(gpu)
    prepare(**x)
    loaded = attnjit.counters().loaded_modules
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = attention(**x)
    assert attnjit.counters().loaded_modules == loaded > 0
    for name, fresh in make(gpu).items():
        x[name].copy_(fresh)
    graph.replay()
    assert error(out, exact(**x)) <= BOUNDS[BF16]


def test_the_launch_path_finds_pytorchs_private_functions(gpu):
    found = [_launch._current_device, _launch._current_stream, _launch._allocate, _launch._free]
    found += [_launch._empty, _launch._in_dispatch_mode, _launch._in_function_mode]
    assert all(inspect.isbuiltin(function) for function in [*found, _launch._in_transform])


def test_public_functions_serve_in_place_of_private_ones(gpu):
    x = make(gpu)
    expected = attention(**x)
    try:
        with mock.patch.object(torch, "_C", object()):
            importlib.reload(_launch)
        assert torch.equal(attention(**x), expected)
        assert _launch._empty((2, 3), (1, 2), BF16).device == expected.device
    finally:
        importlib.reload(_launch)


def test_an_empty_cache_is_an_error_if_nothing_may_compile(gpu, tmp_path):
    attnjit.configure(cache_dir=tmp_path, on_miss="never")
    with pytest.raises(attnjit.Error, match="prewarm") as caught:
        attention(**make(gpu))
    assert caught.value.status == "not_cached"


def test_generic_and_exact_variants_give_the_same_bits(gpu, tmp_path):
    attnjit.configure(cache_dir=tmp_path, on_miss="background")
    x = make(gpu, queries=203)
    generic = attention(**x)
    prepare(**x)
    assert torch.equal(attention(**x), generic)
    assert attnjit.counters().generic_launches == 1


def test_3000_tokens_reach_offsets_past_32_bits(gpu):
    """3000 x 3000 x 256 elements, of which q, k and v each use half."""
    if torch.cuda.mem_get_info()[0] < 12 << 30:
        pytest.skip("needs 12 GiB of GPU memory")
    memory = torch.randn(3000, 3000, 8, 32, dtype=BF16, device=gpu)
    q, k = memory[:, :, :4].transpose(1, 2), memory[:, :, 4:].transpose(1, 2)
    bias = torch.randn(3000, 3000, 4, dtype=BF16, device=gpu).permute(2, 0, 1)
    out = attention(q, k, q, bias)
    for row in (0, 2999):
        assert error(out[row], exact(q=q[row], k=k[row], v=q[row], bias=bias)) <= BOUNDS[BF16]


def test_dlpack_arrays_run_without_the_operator(gpu):
    x = make(gpu)
    out = torch.empty_like(x["q"])
    call = attnjit.Attention(**x, out=out)
    workspace = torch.empty(call.workspace_bytes, dtype=torch.uint8, device=gpu)
    with pytest.raises(attnjit.Error, match="workspace"):
        call.run(workspace[:16])
    call.run(workspace)
    assert error(out, exact(**x)) <= BOUNDS[BF16]
