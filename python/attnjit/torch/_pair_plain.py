"""The pair layers' updates in PyTorch's own operators: for gradients, float64 and the CPU."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from attnjit._schemas import SCHEMAS
from attnjit.torch import _attention, _plain


class Layer:
    """Weights by the library's names. A matrix may have a bias too, under `NAME_offset`.

    With `kernels`, attention on a GPU is still attnjit's.
    """

    def __init__(
        self, weights: Mapping[str, Tensor | None], eps: float, kernels: bool = True
    ) -> None:
        self._weights, self._eps, self._kernels = weights, eps, kernels

    def _get(self, name: str, like: Tensor) -> Tensor | None:
        weight = self._weights.get(name)
        return None if weight is None else weight.to(like.dtype)

    def _norm(self, x: Tensor, name: str = "norm", rms: bool = False) -> Tensor:
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        weight, bias = self._get(f"{name}_weight", wide), self._get(f"{name}_bias", wide)
        if rms:
            scaled = functional.rms_norm(wide, x.shape[-1:], weight, self._eps)
            return (scaled if bias is None else scaled + bias).to(x.dtype)
        return functional.layer_norm(wide, x.shape[-1:], weight, bias, self._eps).to(x.dtype)

    def _linear(self, x: Tensor, name: str) -> Tensor:
        weight = self._get(f"{name}_weight", x)
        assert weight is not None
        return functional.linear(x, weight, self._get(f"{name}_offset", x))

    def transition(self, x: Tensor, mask: Tensor | None, relu: float = 0, rms: float = 0) -> Tensor:
        y = self._norm(x, rms=bool(rms))
        a = self._linear(y, "a")
        hidden = a.relu() if relu else functional.silu(a) * self._linear(y, "b")
        update = self._linear(hidden, "out")
        return update if mask is None else update * mask.unsqueeze(-1).to(update.dtype)

    def trimul(self, x: Tensor, mask: Tensor | None, incoming: float, **_: float) -> Tensor:
        y = self._norm(x)
        a, b = (self._linear(y, n) * self._linear(y, f"{n}_gate").sigmoid() for n in "ab")
        if mask is not None:
            keep = mask.unsqueeze(-1).to(a.dtype)
            a, b = a * keep, b * keep
        edges = "...kic,...kjc->...ijc" if incoming else "...ikc,...jkc->...ijc"
        mixed = self._norm(torch.einsum(edges, a, b), "out_norm")
        return self._linear(mixed, "out") * self._linear(y, "gate").sigmoid()

    def triangle_attention(
        self, x: Tensor, mask: Tensor | None, ending: float, transpose_bias: float, inf: float
    ) -> Tensor:
        y = self._norm(x.transpose(-2, -3) if ending else x)
        bias = self._linear(y, "bias").movedim(-1, -3).unsqueeze(-4)
        q, k, v, gate = (
            self._linear(y, name).unflatten(-1, (bias.shape[-3], -1)).transpose(-2, -3)
            for name in ("q", "k", "v", "gate")
        )
        if mask is not None:
            mask = mask.expand(x.shape[:-1]).to(torch.promote_types(x.dtype, torch.float32))
            mask = (inf * ((mask.mT if ending else mask) - 1))[..., None, None, :]
        bias = bias.mT if transpose_bias else bias
        if self._kernels:
            out, _ = _attention.dispatch(q, k, v, bias, mask, gate)
        else:
            out, _ = _plain.attention(q, k, v, bias, mask, gate, 0.0, False)
        update = self._linear(out.transpose(-2, -3).flatten(-2), "out")
        return update.transpose(-2, -3) if ending else update


def run(
    layer: str,
    x: Tensor,
    mask: Tensor | None,
    given: Mapping[str, Any],
    in_place: bool,
    kernels: bool = True,
) -> Tensor:
    """Gives what the kernels do, but for the result's strides. `given` has weights and scalars."""
    weights = {name: value for name, value in given.items() if isinstance(value, Tensor)}
    scalars = {
        scalar.name: given.get(scalar.name) or scalar.default for scalar in SCHEMAS[layer].scalars
    }
    eps, residual = scalars.pop("eps"), scalars.pop("residual")
    source = x.clone() if in_place and torch.is_grad_enabled() else x  # autograd keeps it
    compute = getattr(Layer(weights, eps, kernels), layer)
    update: Tensor = compute(source, mask, **scalars).to(x.dtype)
    result = source + update if residual else update
    return x.copy_(result) if in_place else result
