"""The gated attention layer that the models share, around attnjit's kernel."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit._library import Precision
from attnjit.torch import _attention
from attnjit.torch._patching.replacement import Call, Keep
from attnjit.torch._patching.structure import LINEAR, SIGMOID, Submodule
from attnjit.torch._precision import matmul_precision

_MAX_HEAD_DIM = 128

# What the replacement of OpenFold's `Attention` skips, and what a fused layer skips of it.
GATE = {"sigmoid": SIGMOID}
WHOLE = Submodule(("Attention",), GATE | {f"linear_{name}": LINEAR for name in "qkvgo"})


def objection(x: Tensor, head_dim: int) -> Keep | None:
    if not _attention.on_gpu(x):
        return Keep("it is not on a GPU")
    if x.dtype == torch.float64:
        return Keep("it runs in float64")
    return Keep(f"its heads have {head_dim} channels") if head_dim > _MAX_HEAD_DIM else None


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


def attend(
    projections: tuple[Tensor, Tensor, Tensor, Tensor | None],
    heads: int,
    bias: Tensor | None,
    mask: Tensor | None,
    precision: Precision | None,
    in_float32: bool = False,
) -> Tensor:
    """Attention on q, k, v and the gate. They and the result are `[..., length, heads * dim]`."""

    def split(x: Tensor) -> Tensor:
        x = x.unflatten(-1, (heads, -1)).transpose(-2, -3)
        return x.float() if in_float32 else x

    dtype = projections[0].dtype
    q, k, v = split(projections[0]), split(projections[1]), split(projections[2])
    gate = None if projections[3] is None else split(projections[3])
    if in_float32 and bias is not None:
        bias = bias.float()
    if precision is None or (in_float32 and precision == "bf16"):
        precision = matmul_precision(k)
    rescue = "both" if torch.compiler.is_compiling() else "backward"
    out, _ = _attention.dispatch(q, k, v, bias, mask, gate, None, precision, rescue=rescue)
    return out.transpose(-2, -3).flatten(-2).to(dtype)


def project(module: Any, q_x: Tensor, kv_x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    gate = None if module.linear_g is None else module.linear_g(q_x)
    return module.linear_q(q_x), module.linear_k(kv_x), module.linear_v(kv_x), gate


def openfold_attention(call: Call, biases: Sequence[Tensor], in_float32: bool = False) -> Any:
    """The `Attention` module that each of the models has from OpenFold."""
    module, q_x, kv_x = call.module, call.options["q_x"], call.options["kv_x"]
    if (keep := objection(q_x, module.c_hidden)) is not None:
        return keep
    bias, mask = split_biases(biases)
    heads = module.no_heads
    out = attend(project(module, q_x, kv_x), heads, bias, mask, call.precision, in_float32)
    return module.linear_o(out)
