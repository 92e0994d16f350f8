"""What attnjit.patch() puts in place of OpenFold3's Attention.forward."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit._library import Precision
from attnjit.torch import _attention
from attnjit.torch._precision import matmul_precision

_MAX_HEAD_DIM = 128


def split_biases(biases: Sequence[Tensor]) -> tuple[Tensor | None, Tensor | None]:
    """Sorts additive terms into (bias, mask). A mask is the same for all heads, and not learned."""
    bias = mask = None
    for term in biases:
        same_for_heads = term.ndim < 3 or term.shape[-3] == 1
        if mask is None and same_for_heads and not term.requires_grad:
            mask = term
        else:
            bias = term if bias is None else bias + term
    return bias, mask


def _attend(
    module: Any,
    q_x: Tensor,
    kv_x: Tensor,
    biases: Sequence[Tensor],
    high_precision: bool,
    precision: Precision | None,
) -> Tensor:
    def heads(x: Tensor) -> Tensor:
        x = x.unflatten(-1, (module.no_heads, -1)).transpose(-2, -3)
        return x.float() if high_precision else x

    q = module.linear_q(q_x)
    dtype = q.dtype
    k, v = heads(module.linear_k(kv_x)), heads(module.linear_v(kv_x))
    gate = None if module.linear_g is None else heads(module.linear_g(q_x))
    bias, mask = split_biases(biases)
    if high_precision and bias is not None:
        bias = bias.float()
    if precision is None or (high_precision and precision == "bf16"):
        precision = matmul_precision(k)
    out, _ = _attention.dispatch(heads(q), k, v, bias, mask, gate, None, precision)
    del q, k, v, gate  # lowers the peak of the projection below
    result: Tensor = module.linear_o(out.transpose(-2, -3).flatten(-2).to(dtype))
    return result


def make_forward(
    previous: Callable[..., Tensor], precision: Precision | None
) -> Callable[..., Tensor]:
    """A forward method that ignores the arguments which choose among OpenFold3's own kernels."""
    stock = inspect.unwrap(previous)
    parameters = list(inspect.signature(stock).parameters)
    if parameters[1:4] != ["q_x", "kv_x", "biases"]:
        raise ImportError(
            f"attnjit cannot patch this OpenFold3: its Attention.forward takes {parameters[1:]}"
        )
    option_names = parameters[4:]

    @functools.wraps(stock)
    def forward(
        self: Any,
        q_x: Tensor,
        kv_x: Tensor,
        biases: Sequence[Tensor] | None = None,
        *positional: Any,
        **named: Any,
    ) -> Tensor:
        options = dict(zip(option_names, positional, strict=False), **named)
        too_wide = q_x.dtype == torch.float64 or self.c_hidden > _MAX_HEAD_DIM
        if too_wide or not _attention.on_gpu(q_x):
            return stock(self, q_x, kv_x, biases, **options)
        high_precision = options.get("use_high_precision", False)
        return _attend(self, q_x, kv_x, biases or (), high_precision, precision)

    return forward
