"""Inputs with the models' strides, and attention written out for the tests to compare with."""

import torch

BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32
BOUNDS = {BF16: 4e-3, FP16: 6e-4, FP32: 1e-5}
TF32_BOUND = 1e-3


def dtype_name(value):
    return str(value).removeprefix("torch.") if isinstance(value, torch.dtype) else None


def make(device, dtype=BF16, leading=(2, 3), heads=4, queries=76, keys=None, dim=32):
    """Keyword arguments for a call. The last leading dimension shares the bias."""
    keys = queries if keys is None else keys

    def normal(*shape):
        return torch.randn(shape, device=device).to(dtype)

    def projection(length):
        return normal(*leading, length, heads, dim).transpose(-2, -3)

    masked = torch.rand(*leading, 1, 1, keys, device=device) < 0.25
    masked[..., :1] = False
    return {
        "q": projection(queries),
        "k": projection(keys),
        "v": projection(keys),
        "bias": normal(*leading[:-1], 1, queries, keys, heads).movedim(-1, -3),
        "mask": (masked * (-1e4 if dtype == FP16 else -1e9)).to(dtype),
        "gate": projection(queries),
    }


def stock(q, k, v, bias=None, mask=None, gate=None, scale=None):
    """What the models compute without a kernel, in the tensors' own dtype."""
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    scores = torch.einsum("...qd,...kd->...qk", q * scale, k)
    if mask is not None and mask.dtype == torch.bool:
        mask = ~mask * -1e9
    if mask is not None and q.dtype == torch.float64:
        mask = torch.where(mask <= -9e8, -1e30, mask.double())  # swallows a score, as in float32
    for term in (bias, mask):
        if term is not None:
            scores = scores + term.to(scores.dtype)
    out = torch.einsum("...qk,...kd->...qd", scores.softmax(-1), v)
    return out if gate is None else out * gate.sigmoid()


def in_float64(arguments):
    def widen(value):
        is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
        return value.detach().double() if is_float else value

    return {name: widen(value) for name, value in arguments.items()}


def exact(**arguments):
    return stock(**in_float64(arguments))


def error(actual, expected):
    """Relative L2 error. It is 1 for a result of zeros, and NaN fails every comparison."""
    assert actual.shape == expected.shape
    return ((actual.double() - expected.double()).norm() / expected.double().norm()).item()


def gradients(function, arguments, grad_out, names=("q", "k", "v", "bias", "gate")):
    leaves = {n: arguments[n].detach().requires_grad_() for n in names if n in arguments}
    out = function(**{**arguments, **leaves})
    found = torch.autograd.grad(out, list(leaves.values()), grad_out.to(out.dtype))
    return dict(zip(leaves, found, strict=True))
