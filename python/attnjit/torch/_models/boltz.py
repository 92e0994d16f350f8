"""The layers of Boltz-2 and Boltz-1 on attnjit."""

import functools
from typing import Any

import torch
from torch import Tensor

from attnjit.torch._models import attention, diffusion, pair
from attnjit.torch._models.layer import Call, Keep, Layer
from attnjit.torch._models.pair import Fused


def _triangle_core(call: Call) -> Any:
    return attention.openfold_attention(call, (call.options["mask_bias"], call.options["tri_bias"]))


def _biased(call: Call, s: Tensor, keys: Tensor, bias: Tensor, mask: Tensor) -> Any:
    """The samples of one input follow each other in the first dimension, and share its bias."""
    m, samples = call.module, call.options.get("multiplicity", 1)

    def by_input(x: Tensor) -> Tensor:
        return x.unflatten(0, (-1, samples))

    s, keys = by_input(s), by_input(keys)
    penalty = by_input((mask.float() - 1) * m.inf)[..., None, None, :]
    out = attention.attend(
        (m.proj_q(s), m.proj_k(keys), m.proj_v(keys), m.proj_g(s)),
        m.num_heads,
        bias.unsqueeze(1),
        penalty,
        call.precision,
        in_float32=True,
    )
    return m.proj_o(out.flatten(0, 1))


def _attention_v2(call: Call) -> Any:
    m, options = call.module, call.options
    if (keep := attention.objection(options["s"], m.head_dim)) is not None:
        return keep
    return _biased(call, options["s"], options["k_in"], m.proj_z(options["z"]), options["mask"])


def _attention_v1(call: Call) -> Any:
    m, options = call.module, call.options
    s, mask, windows = options["s"], options["mask"], options.get("to_keys")
    if (keep := attention.objection(s, m.head_dim)) is not None:
        return keep
    keys = s = m.norm_s(s) if m.initial_norm else s
    if windows is not None:
        keys, mask = windows(s), windows(mask[..., None])[..., 0]
    cache = {} if options.get("model_cache") is None else options["model_cache"]
    if "z" not in cache:
        cache["z"] = m.proj_z(options["z"])
    return _biased(call, s, keys, cache["z"], mask)


def _fused_attention(m: Any) -> Fused | Keep:
    return pair.triangle_attention(m, m.linear, ending=not m.starting)


def _fused_trimul(m: Any, incoming: bool) -> Fused | Keep:
    return pair.trimul(m, (m.norm_in, m.norm_out), (m.p_in, m.g_in, m.g_out, m.p_out), incoming)


def _fused_transition(m: Any) -> Fused | Keep:
    return pair.transition(m, m.norm, (m.fc1, m.fc2, m.fc3))


def _triangle_attention(call: Call) -> Any:
    layer = _fused_attention(call.module)
    return pair.update(layer, call.options["x"], call.options.get("mask"), call.precision)


def _trimul(call: Call, incoming: bool) -> Any:
    layer = _fused_trimul(call.module, incoming)
    return pair.update(layer, call.options["x"], call.options["mask"], call.precision)


def _transition(call: Call) -> Any:
    return pair.update(_fused_transition(call.module), call.options["x"], None, call.precision)


def _pair_block(call: Call) -> Any:
    m, given = call.module, call.options["z"]
    layers = (
        _fused_trimul(m.tri_mul_out, incoming=False),
        _fused_trimul(m.tri_mul_in, incoming=True),
        _fused_attention(m.tri_att_start),
        _fused_attention(m.tri_att_end),
        _fused_transition(m.transition_z),
    )
    # The stock block multiplies by float32 dropout masks, in inference too, which widens z.
    wide = given.to(torch.promote_types(given.dtype, torch.float32))
    z = pair.block(m, layers, wide, call.options["pair_mask"], call.precision, wide is not given)
    if not isinstance(z, Keep):
        for _ in range(4):  # and it draws those masks, so a seed's noise comes after them
            torch.rand(z.shape[:2], dtype=torch.float32, device=z.device)
    return z


def _block(call: Call) -> Any:
    m, z = call.module, _pair_block(call)
    if isinstance(z, Keep):
        return z
    with torch.autocast("cuda", enabled=False):
        s = call.options["s"].float()
        normed = m.pre_norm_s(s)
        s = s + m.attention(s=normed, k_in=normed, z=z, mask=call.options["mask"])
        return m.s_post_norm(s + m.transition_s(s)), z


_LAYERS = "boltz.model.layers"
_CORE = f"{_LAYERS}.triangular_attention.primitives"
_TRIANGLE = f"{_LAYERS}.triangular_attention.attention"
_TRIMUL = f"{_LAYERS}.triangular_mult"
_TRANSITION = f"{_LAYERS}.transition"
_IN_A_BLOCK = _CORE, _TRIANGLE, _TRIMUL, _TRANSITION, f"{_LAYERS}.dropout"

LAYERS = (
    Layer("attention", f"{_CORE}.Attention.forward", _triangle_core),
    Layer("attention", f"{_LAYERS}.attentionv2.AttentionPairBias.forward", _attention_v2),
    Layer("attention", f"{_LAYERS}.attention.AttentionPairBias.forward", _attention_v1),
    Layer(
        "triangle attention",
        f"{_TRIANGLE}.TriangleAttention.forward",
        _triangle_attention,
        (_CORE,),
    ),
    Layer(
        "trimul",
        f"{_TRIMUL}.TriangleMultiplicationOutgoing.forward",
        functools.partial(_trimul, incoming=False),
    ),
    Layer(
        "trimul",
        f"{_TRIMUL}.TriangleMultiplicationIncoming.forward",
        functools.partial(_trimul, incoming=True),
    ),
    Layer("transition", f"{_TRANSITION}.Transition.forward", _transition),
    Layer("pair block", f"{_LAYERS}.pairformer.PairformerLayer.forward", _block, _IN_A_BLOCK),
    Layer(
        "pair block", f"{_LAYERS}.pairformer.PairformerNoSeqLayer.forward", _pair_block, _IN_A_BLOCK
    ),
    *(
        layer
        for module in ("boltz.model.modules.diffusionv2", "boltz.model.modules.diffusion")
        for layer in diffusion.layers(
            f"{module}.AtomDiffusion.sample",
            f"{module}.DiffusionModule.forward",
            ("r_noisy", "times"),
        )
    ),
)
