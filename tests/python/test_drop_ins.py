"""Each drop-in, called as its peer documents, against attention written out."""

import inspect

import pytest

torch = pytest.importorskip("torch")

from attnjit.torch import cuequivariance, deepspeed, openfold3, trifast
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


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (openfold3.TritonEvoformer, "q k v res_mask pair_bias has_pair_bias=True"),
        (deepspeed.DS4Sci_EvoformerAttention, "q k v biases"),
        (cuequivariance.triangle_attention, "q k v bias mask=None scale=None return_aux=False"),
        (trifast.triangle_attention, "q k v b mask"),
    ],
)
def test_signatures_are_the_peers(function, expected):
    parameters = inspect.signature(function).parameters.values()
    assert " ".join(str(p.replace(annotation=p.empty)) for p in parameters) == expected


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
