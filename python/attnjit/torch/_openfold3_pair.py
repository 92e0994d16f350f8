"""What attnjit.patch() puts in place of OpenFold3's pair layers, for inference."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit._library import Precision
from attnjit.torch import _pair

Forward = Callable[..., Tensor]
Options = dict[str, Any]

# Only a patched block passes this to its layers: whether to add the update in place or to a copy.
_ADD_IN_PLACE = "_attnjit_add_in_place"


@dataclasses.dataclass
class _Call:
    layer: str
    weights: Sequence[Tensor | None]
    eps: float
    options: tuple[float, ...] = ()
    residual: bool = False
    in_place: bool = False


def _matrices(*linears: Any) -> list[Tensor] | None:
    plain = all(m is not None and m.bias is None and m.precision is None for m in linears)
    return [m.weight for m in linears] if plain else None


def _triangle_attention(module: Any, options: Options) -> _Call | None:
    mha, norm = module.mha, module.layer_norm
    matrices = _matrices(
        mha.linear_q, mha.linear_k, mha.linear_v, module.linear_z, mha.linear_g, mha.linear_o
    )
    heads, dim = mha.no_heads, mha.c_hidden
    if matrices is None or heads * dim not in _pair.WIDTHS or heads > 16 or not 8 <= dim <= 128:
        return None
    flags = not module.starting, options.get("transpose_bias", False), module.inf
    return _Call("triangle_attention", (norm.weight, norm.bias, *matrices), norm.eps, flags)


def _trimul(module: Any, options: Options) -> _Call | None:
    m, first, second = module, module.layer_norm_in, module.layer_norm_out
    if hasattr(m, "linear_ab_p"):
        matrices = _matrices(m.linear_ab_p, m.linear_ab_g, m.linear_g, m.linear_z)
        if matrices is not None:
            (a, b), (a_gate, b_gate) = matrices[0].chunk(2), matrices[1].chunk(2)
            matrices[:2] = a, a_gate, b, b_gate
    else:
        factors = m.linear_a_p, m.linear_a_g, m.linear_b_p, m.linear_b_g
        matrices = _matrices(*factors, m.linear_g, m.linear_z)
    if matrices is None or m.c_hidden not in _pair.WIDTHS or first.eps != second.eps:
        return None
    weights = first.weight, first.bias, *matrices, second.weight, second.bias
    # On cuEquivariance's kernel, the layer returns the bare update whatever else it is told.
    in_place = options.get("inplace_safe", False) and not options.get("use_cueq_triangle_kernels")
    residual = in_place and options.get("_add_with_inplace", False)
    return _Call("trimul", weights, first.eps, (not m._outgoing,), residual, in_place)


def _transition(module: Any, _: Options) -> _Call | None:
    norm = module.layer_norm
    matrices = _matrices(module.swiglu.linear_a, module.swiglu.linear_b, module.linear_out)
    if matrices is None or matrices[0].shape[0] % 64 != 0 or matrices[0].shape[0] > 2048:
        return None
    return _Call("transition", (norm.weight, norm.bias, *matrices), norm.eps)


def _fits(call: _Call, x: Tensor, mask: Tensor | None, precision: Precision | None) -> bool:
    if x.shape[-1] not in _pair.WIDTHS or x.ndim > 5:
        return False
    if call.layer != "transition" and x.shape[-2] != x.shape[-3]:
        return False
    if mask is not None:
        sizes = zip(reversed(mask.shape), reversed(x.shape[:-1]), strict=False)
        if mask.ndim >= x.ndim or any(own != 1 and own != size for own, size in sizes):
            return False
    return _pair.fuses(x, mask, call.weights, precision)


def _parameters(previous: Forward, *first: tuple[str, ...]) -> tuple[Forward, list[str]]:
    stock = inspect.unwrap(previous)
    names = list(inspect.signature(stock).parameters)[1:]
    if tuple(names[:2]) not in first:
        raise ImportError(
            f"attnjit cannot patch this OpenFold3: {stock.__qualname__} takes {names}"
        )
    return stock, names


def _layer_forward(
    describe: Callable[[Any, Options], _Call | None], previous: Forward, precision: Precision | None
) -> Forward:
    stock, names = _parameters(previous, ("x", "mask"), ("z", "mask"))

    @functools.wraps(stock)
    def forward(self: Any, *positional: Any, **named: Any) -> Tensor:
        options = dict(zip(names, positional, strict=False), **named)
        add_in_place = options.pop(_ADD_IN_PLACE, None)
        x, mask, call = options[names[0]], options.get("mask"), describe(self, options)
        if call is None or not _fits(call, x, mask, precision):
            return stock(self, **options)
        if add_in_place is not None:
            call.residual, call.in_place = True, add_in_place
        values = call.eps, call.residual, *call.options
        return _pair.fused(call.layer, x, mask, call.weights, values, call.in_place)

    vars(forward)["attnjit_describe"] = describe
    return forward


def block_forward(previous: Forward, precision: Precision | None) -> Forward:
    """A PairBlock whose layers add their own updates, which saves a pass over z for each."""
    stock, names = _parameters(previous, ("z", "pair_mask"))

    def is_fused(layer: Any, z: Tensor, mask: Tensor) -> bool:
        describe = getattr(type(layer).forward, "attnjit_describe", None)
        call = None if describe is None else describe(layer, {})
        return call is not None and _fits(call, z, mask, precision)

    @functools.wraps(stock)
    def forward(self: Any, *positional: Any, **named: Any) -> Tensor:
        options = dict(zip(names, positional, strict=False), **named)
        z, mask = options["z"], options["pair_mask"]
        triangles = self.tri_mul_out, self.tri_mul_in, self.tri_att_start, self.tri_att_end
        layers = *triangles, self.pair_transition
        if self.training or not all(is_fused(layer, z, mask) for layer in layers):
            return stock(self, **options)
        in_place, adding = options.get("inplace_safe", False), {_ADD_IN_PLACE: True}
        z = self.tri_mul_out(z, mask, **{_ADD_IN_PLACE: in_place})
        self.tri_mul_in(z, mask, **adding)
        self.tri_att_start(z, mask, **adding)
        self.tri_att_end(z.transpose(-2, -3), mask.mT, transpose_bias=True, **adding)
        masked = options.get("_mask_trans", True)
        self.pair_transition(z, mask if masked else None, **adding)
        # In the stock block, the product with the mask widens z unless the sum is in place.
        result: Tensor = (
            z if in_place or not masked else z.to(torch.promote_types(z.dtype, mask.dtype))
        )
        return result

    return forward


triangle_attention_forward = functools.partial(_layer_forward, _triangle_attention)
trimul_forward = functools.partial(_layer_forward, _trimul)
transition_forward = functools.partial(_layer_forward, _transition)
