"""Checks a sample of a benchmark's results against float64."""

import torch
from torch import Tensor

from cases import Case, Inputs

# The bounds are those of docs/attention.md, with selftest's allowance for large scores.
_OUTPUT_BOUNDS = {"bf16": 4e-3, "fp16": 6e-4, "tf32": 1e-3, "fp32": 1e-5}
_LARGE_SCORES = {"large-logits": 200, "offset": 100, "shifted": 800, "wide": 100}


def within_bounds(case: Case, errors: list[float]) -> bool:
    """False for a NaN too. A gradient's bound is twice the output's."""
    bound = _OUTPUT_BOUNDS[case.dtype] + 2**-22 * _LARGE_SCORES.get(case.scores, 0)
    return errors[0] <= bound and all(error <= 2 * bound for error in errors[1:])


def _attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, mask: Tensor) -> Tensor:
    scores = q @ k.mT * q.shape[-1] ** -0.5
    if bias is not None:
        scores = scores + bias
    absorbed = scores.detach() * (mask < -1e8)  # as by the models' addition in fp32
    return (scores - absorbed + mask).softmax(-1) @ v


def _error(result: Tensor, exact: Tensor) -> float:
    return ((result.detach().double() - exact).norm() / exact.norm()).item()


def _ends_and_middle(count: int) -> list[int]:
    return sorted({0, (count - 1) // 2, count - 1})


def _bias_gradient_error(x: Inputs, grad_bias: Tensor, grad_out: Tensor) -> float:
    """On three queries, each summed over every row."""
    assert x.bias is not None
    queries = _ends_and_middle(x.q.shape[3])
    q, bias, grad_out = (t.detach()[-1, :, :, queries].double() for t in (x.q, x.bias, grad_out))
    k, v, mask = (t.detach()[-1].double() for t in (x.k, x.v, x.mask))
    out = _attend(q, k, v, bias.requires_grad_(), mask)
    return _error(grad_bias[-1, :, :, queries], *torch.autograd.grad(out, bias, grad_out))


def relative_errors(
    x: Inputs, results: list[Tensor], grad_out: Tensor | None, with_padding: bool
) -> list[float]:
    """Relative L2 errors on three rows: of out, then of any of dq, dk, dv and the bias gradient.

    The peers differ on a fully masked row. `with_padding` checks the last one too, on its own.
    """
    real = int((x.mask[-1] == 0).any(-1).sum())

    def errors_on(rows: list[int]) -> list[float]:
        q, k, v = (t.detach()[-1, rows].double().requires_grad_() for t in (x.q, x.k, x.v))
        bias = None if x.bias is None else x.bias.detach()[-1].double()
        expected = [_attend(q, k, v, bias, x.mask[-1, rows].double())]
        if grad_out is not None:
            expected += torch.autograd.grad(expected[0], (q, k, v), grad_out[-1, rows].double())
        return [_error(r[-1, rows], exact) for r, exact in zip(results, expected, strict=False)]

    errors = errors_on(_ends_and_middle(real))
    if with_padding and real < x.mask.shape[1]:
        errors = torch.tensor([errors, errors_on([-1])]).amax(0).tolist()
    if grad_out is not None and x.bias is not None:
        errors.append(_bias_gradient_error(x, results[-1], grad_out))
    return errors
