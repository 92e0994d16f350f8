"""Each drop-in, called as its peer documents, against attention written out."""

import ast
import inspect
import sysconfig
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

import packages
from attnjit.torch import cuequivariance, deepspeed, openfold3, trifast
from pair_reference import exact_update, make_weights
from reference import (
    BF16,
    BOUNDS,
    FP32,
    TF32_BOUND,
    error,
    exact,
    gradients,
    in_float64,
    make,
    stock,
)


def call_openfold3(q, k, v, bias, mask):
    out = openfold3.TritonEvoformer(*(t.transpose(2, 3) for t in (q, k, v)), mask, bias)
    assert out.is_contiguous()
    return out.transpose(2, 3)


def call_deepspeed(q, k, v, bias, mask):
    packed = (t.transpose(2, 3) for t in (q, k, v))
    out = deepspeed.DS4Sci_EvoformerAttention(*packed, [mask, bias])
    assert out.is_contiguous()
    return out.transpose(2, 3)


def call_cuequivariance(q, k, v, bias, mask):
    return cuequivariance.triangle_attention(q, k, v, bias, mask == 0)


def call_trifast(q, k, v, bias, mask):
    by_head = (t.transpose(1, 2).contiguous() for t in (q, k, v))
    out = trifast.triangle_attention(*by_head, bias[:, 0], mask[:, :, 0, 0] < 0)
    assert out.is_contiguous()
    return out.transpose(1, 2)


CALLS = [call_openfold3, call_deepspeed, call_cuequivariance, call_trifast]


def triangle(device, dtype=BF16):
    x = make(device, dtype, leading=(2, 21), queries=21)
    del x["gate"]
    return x


def peers_parameters(distribution, file, name):
    """From the peer's source, since none can be imported without its GPU."""
    is_installed = "==" not in distribution
    site = Path(sysconfig.get_path("purelib")) if is_installed else packages.folder(distribution)
    if is_installed and not (site / file).exists():
        pytest.skip(f"needs {distribution}")
    node = ast.parse((site / file).read_text())
    for part in name.split("."):
        node = next(inner for inner in ast.walk(node) if getattr(inner, "name", "") == part)
    for argument in (*node.args.args, *node.args.kwonlyargs):
        argument.annotation = None
    return eval(f"lambda {ast.unparse(node.args).removeprefix('ctx, ')}: None")


EVOFORMER = "openfold3", "openfold3/core/kernels/triton/evoformer.py"
TRIANGLE = "cuequivariance-torch==0.14.0", "cuequivariance_torch/primitives/triangle.py"
DEEPSPEED = "deepspeed==0.20.4", "deepspeed/ops/deepspeed4science/evoformer_attn.py"
PEERS = [
    (openfold3.TritonEvoformer, *EVOFORMER, "EvoformerAttention.forward"),
    (openfold3.TritonEvoformerDynamic, *EVOFORMER, "TritonEvoformerDynamic"),
    (deepspeed.DS4Sci_EvoformerAttention, *DEEPSPEED, "DS4Sci_EvoformerAttention"),
    (trifast.triangle_attention, "trifast==0.1.13", "trifast/torch.py", "triangle_attention"),
    *((getattr(cuequivariance, name), *TRIANGLE, name) for name in cuequivariance.__all__[1:]),
]


@pytest.mark.parametrize(("ours", "distribution", "file", "name"), PEERS)
def test_signatures_are_the_peers(ours, distribution, file, name):
    def parameters(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    assert parameters(ours) == parameters(peers_parameters(distribution, file, name))


@pytest.mark.parametrize("call", CALLS)
def test_results_with_a_fully_masked_row(device, call):
    x = triangle(device)
    x["mask"][1, 3] = -1e9
    assert error(call(**x), exact(**x)) <= BOUNDS[BF16]


@pytest.mark.parametrize("call", CALLS)
def test_gradients(device, call):
    x = triangle(device)
    grad_out = torch.randn_like(x["q"])
    ours, theirs = gradients(call, x, grad_out), gradients(stock, x, grad_out)
    for name, expected in gradients(stock, in_float64(x), grad_out).items():
        assert error(ours[name], expected) <= 2 * error(theirs[name], expected), name


@pytest.mark.parametrize("call", [call_openfold3, call_cuequivariance])
def test_float32_follows_pytorchs_precision_where_the_peer_does(tf32_gpu, call):
    x = triangle(tf32_gpu, FP32)
    full = call(**x)
    assert error(full, exact(**x)) <= BOUNDS[FP32]
    torch.set_float32_matmul_precision("high")
    assert error(call(**x), exact(**x)) <= TF32_BOUND and not torch.equal(call(**x), full)


def test_openfold3_returns_a_contiguous_result_for_any_strides(device):
    x = triangle(device)
    views = (x[name].contiguous().transpose(2, 3) for name in "qkv")
    out = openfold3.TritonEvoformer(*views, x["mask"], x["bias"])
    assert out.is_contiguous()
    assert error(out.transpose(2, 3), exact(**x)) <= BOUNDS[BF16]


def test_openfold3_ignores_a_bias_that_it_is_told_is_absent(device):
    q, k, v, bias, mask = triangle(device).values()
    out = openfold3.TritonEvoformer(*(t.transpose(2, 3) for t in (q, k, v)), mask, bias, False)
    assert error(out.transpose(2, 3), exact(q=q, k=k, v=v, mask=mask)) <= BOUNDS[BF16]


@pytest.mark.parametrize("names", [[], ["mask"], ["mask", None], [None, "bias"]], ids=str)
def test_deepspeed_takes_fewer_biases(device, names):
    x = triangle(device)
    biases = [x.get(name) for name in names]
    out = deepspeed.DS4Sci_EvoformerAttention(*(x[n].transpose(2, 3) for n in "qkv"), biases)
    expected = exact(**{name: x[name] for name in (*"qkv", *names) if name})
    assert error(out.transpose(2, 3), expected) <= BOUNDS[BF16]
    assert len(biases) == len(names)


def test_deepspeed_refuses_a_third_bias():
    x = triangle("cpu")
    with pytest.raises(ValueError, match="3 terms; the limit is 2"):
        deepspeed.DS4Sci_EvoformerAttention(x["q"], x["k"], x["v"], [x["mask"]] * 3)


def test_cuequivariance_adds_the_batch_and_casts_the_mask(device):
    x = triangle(device)
    q, k, v, bias, mask = (t[0] for t in x.values())
    out = cuequivariance.triangle_attention(q, k, v, bias, (mask == 0).float(), scale=0.1)
    assert error(out, exact(**x, scale=0.1)[:1]) <= BOUNDS[BF16]


def test_cuequivariance_returns_log_sum_exp_and_maximum(device, monkeypatch):
    monkeypatch.setattr(cuequivariance, "_SCORES_AT_ONCE", 15_000)
    x = triangle(device, FP32)
    q, k, v, bias, mask = x.values()
    out, lse, largest = cuequivariance.triangle_attention(q, k, v, bias, mask == 0, None, True)
    scores = q.double() @ k.double().mT * 32**-0.5 + bias + mask
    assert error(out, exact(**x)) <= BOUNDS[FP32]
    assert error(lse, scores.logsumexp(-1)) <= BOUNDS[FP32]
    assert error(largest, scores.amax(-1)) <= BOUNDS[FP32]


@pytest.mark.parametrize("scale", [0.1, 0.0])
def test_openfold3_takes_a_scale(device, scale):
    q, k, v, bias, mask = triangle(device).values()
    packed = [t.transpose(2, 3) for t in (q, k, v)]
    out = openfold3.TritonEvoformer(*packed, mask, bias, True, True, scale)
    scores = q.double() @ k.double().mT * scale + bias + mask
    assert error(out.transpose(2, 3), scores.softmax(-1) @ v.double()) <= BOUNDS[BF16]
    usual = openfold3.TritonEvoformer(*packed, mask, bias, False)
    assert torch.equal(openfold3.TritonEvoformerDynamic(*packed, mask, bias, False), usual)


def test_trifast_returns_a_contiguous_result_for_any_strides(device):
    x = triangle(device)
    views = (x[name].contiguous().transpose(1, 2) for name in "qkv")
    out = trifast.triangle_attention(*views, x["bias"][:, 0], x["mask"][:, :, 0, 0] < 0)
    assert out.is_contiguous()
    assert error(out.transpose(1, 2), exact(**x)) <= BOUNDS[BF16]


def test_cuequivariance_takes_lengths_in_place_of_a_mask(device):
    q, k, v = torch.randn(3, 1, 6, 2, 6, 8, device=device)
    bias = torch.randn(1, 1, 2, 6, 6, device=device)
    lengths = torch.tensor([9, 5, 4, 3, 1, 0], dtype=torch.int32, device=device).view(1, 6, 1, 1, 1)
    keep = torch.arange(6, device=device) < lengths
    scores = (q.double() @ k.double().mT * 8**-0.5 + bias).masked_fill(~keep, -1e9)
    rows = (lengths > 0)[..., 0]
    expected = scores.softmax(-1) @ v.double() * rows[..., None]
    attend = cuequivariance.triangle_attention
    assert error(attend(q, k, v, bias, kv_lengths=lengths), expected) <= BOUNDS[FP32]
    results = attend(q, k, v, bias, return_aux=True, kv_lengths=lengths)
    wanted = expected, scores.logsumexp(-1) * rows, scores.amax(-1) * rows
    assert max(map(error, results, wanted)) <= BOUNDS[FP32]

    found = cuequivariance.mask_to_kv_lengths(keep[0].float())
    assert found.dtype == torch.int32 and torch.equal(found, lengths.clamp(max=6))
    with pytest.raises(ValueError, match="padded on the right"):
        cuequivariance.mask_to_kv_lengths(keep.flip(-1))
    with pytest.raises(ValueError, match="not both"):
        attend(q, k, v, bias, keep, kv_lengths=lengths)
    with pytest.raises(ValueError, match=r"must be \[1, 6, 1, 1, 1\]"):
        attend(q, k, v, bias, kv_lengths=lengths.flatten())


def update(x, mask, w, **options):
    return cuequivariance.triangle_multiplicative_update(
        x,
        "incoming",
        mask,
        norm_in_weight=w["norm_weight"],
        norm_in_bias=w["norm_bias"],
        p_in_weight=torch.cat([w["a_weight"], w["b_weight"]]),
        g_in_weight=torch.cat([w["a_gate_weight"], w["b_gate_weight"]]),
        norm_out_weight=w["out_norm_weight"],
        norm_out_bias=w["out_norm_bias"],
        p_out_weight=w["out_weight"],
        g_out_weight=w["gate_weight"],
        **options,
    )


@pytest.mark.parametrize("leading", [(), (2,), (2, 1, 2, 2)], ids=str)
def test_cuequivariances_update_takes_any_leading_dimensions(device, leading):
    weights = make_weights("incoming", device, 64, 64)
    x, mask = torch.randn(*leading, 7, 7, 64, device=device), torch.rand(*leading, 7, 7) > 0.3
    out = update(x, mask.to(device), weights, precision="default")
    last = (-1,) * len(leading)
    expected = exact_update("incoming", x[last], mask[last].to(device), weights)
    assert out.shape == x.shape and error(out[last], expected) <= 2 * TF32_BOUND


@pytest.mark.parametrize("precision", [cuequivariance.TriMulPrecision.IEEE, "IEEE", 3, 2], ids=repr)
def test_cuequivariances_exact_precisions_beat_pytorchs_setting(device, precision):
    torch.set_float32_matmul_precision("high")
    weights = make_weights("incoming", device, 64, 64)
    x, mask = torch.randn(7, 7, 64, device=device), torch.ones(7, 7, device=device)
    out = update(x, mask, weights, precision=precision)
    assert error(out, exact_update("incoming", x, mask, weights)) <= 1e-5


@pytest.mark.parametrize("precision", ["exact", 17, 1.0])
def test_cuequivariances_update_refuses_an_unknown_precision(precision):
    with pytest.raises(ValueError, match="must be a TriMulPrecision"):
        cuequivariance.triangle_multiplicative_update(torch.ones(2, 2, 64), precision=precision)


def test_cuequivariances_update_draws_the_weights_that_it_lacks(device):
    x = torch.randn(1, 6, 6, 64, device=device)
    out = cuequivariance.triangle_multiplicative_update(x, precision="bfloat16")
    assert (out.shape, out.dtype) == (x.shape, BF16) and 0.3 < out.std() < 0.8


@pytest.mark.parametrize(("kind", "mask_rows"), [("layer_norm", 2), ("rms_norm", 6)])
def test_cuequivariances_attention_with_a_pair_bias(device, kind, mask_rows):
    shapes = {f"w_proj_{name}": (32, 24) for name in "qkvg"}
    shapes |= {"w_proj_o": (24, 32), "w_proj_z": (2, 8), "b_proj_o": (24,), "b_proj_z": (2,)}
    shapes |= {f"b_proj_{name}": (32,) for name in "qkvg"}
    widths = {"a": 24, "z": 8, "q": 32, "k": 32}
    shapes |= {f"{w}_ln_{name}": (width,) for w in "wb" for name, width in widths.items()}
    w = {name: 0.4 * torch.randn(shape, device=device) for name, shape in shapes.items()}
    if kind == "rms_norm":
        w |= {f"b_ln_{name}": None for name in widths}
    s, z = torch.randn(6, 9, 24, device=device), torch.randn(2, 9, 9, 8, device=device)
    mask = torch.arange(9, device=device) < torch.arange(mask_rows, device=device)[:, None] + 3

    def norm(x, name):
        x = x.double() - (x.mean(-1, keepdim=True) if kind == "layer_norm" else 0)
        x = x * (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * w[f"w_ln_{name}"]
        return x + w[f"b_ln_{name}"] if kind == "layer_norm" else x

    def linear(x, name):
        return x @ w[f"w_proj_{name}"].double().T + w[f"b_proj_{name}"]

    y, bias = norm(s, "a"), linear(norm(z, "z"), "z").permute(0, 3, 1, 2)
    q, k, v = norm(linear(y, "q"), "q"), norm(linear(y, "k"), "k"), linear(y, "v")
    q, k, v = (t.unflatten(-1, (2, 16)) for t in (q, k, v))
    scores = torch.einsum("bihd,bjhd->bhij", q, k) / 4 + bias.repeat_interleave(3, 0)
    scores = scores.masked_fill(~mask.repeat_interleave(6 // mask_rows, 0)[:, None, None], -1e6)
    heads = torch.einsum("bhij,bjhd->bihd", scores.softmax(-1), v).flatten(-2)
    expected = linear(heads * linear(y, "g").sigmoid(), "o")

    attend = cuequivariance.attention_pair_bias
    out, projected = attend(s, z, mask, 2, **w, norm_kind=kind, return_z_proj=True)
    assert error(out, expected) <= 1e-5 and error(projected, bias) <= 1e-5
    out, nothing = attend(s, projected, mask, 2, **w, norm_kind=kind, is_cached_z_proj=True)
    assert error(out, expected) <= 1e-5 and nothing is None
