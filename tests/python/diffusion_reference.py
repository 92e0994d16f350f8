"""The operations of fused diffusion in plain PyTorch, in the dtype of their inputs.

A block is a dict of its weights, by the operations' names for them.
"""

import torch
from torch.nn import functional

QUERIES, KEYS = 32, 128


def layer_norm(x, eps, weight=None, bias=None):
    x = functional.layer_norm(x, x.shape[-1:], eps=eps)
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def gemm(a, b, b_gate=None, bias=None, residual=None, relu=False, norm=False, **of_norm):
    if norm:
        a = layer_norm(a, of_norm["eps"], of_norm.get("norm_weight"), of_norm.get("norm_bias"))
    y = a @ b if bias is None else a @ b + bias
    y = y.relu() if relu else y
    y = y if b_gate is None else functional.silu(a @ b_gate) * y
    return y if residual is None else residual + y


def _adaln(block, name, x, s, eps):
    s = layer_norm(s, eps, block[f"{name}_norm_weight"])
    scale = functional.linear(s, block[f"{name}_scale_weight"], block[f"{name}_scale_bias"])
    return scale.sigmoid() * layer_norm(x, eps) + s @ block[f"{name}_shift_weight"].T


def _gate(block, name, s):
    return functional.linear(s, block[f"{name}_gate_weight"], block[f"{name}_gate_bias"]).sigmoid()


def _attend(q, k, v, bias, heads):
    q, k, v = (t.unflatten(-1, (heads, -1)).transpose(-2, -3) for t in (q, k, v))
    scores = q @ k.mT / q.shape[-1] ** 0.5 + bias
    return (scores.softmax(-1) @ v).transpose(-2, -3).flatten(-2)


def _block(block, x, s, attend, eps, key_norm=0):
    y = _adaln(block, "attention", x, s, eps)
    keys = y if key_norm == 0 else _adaln(block, "key", x if key_norm == 1 else y, s, eps)
    q = functional.linear(y, block["q_weight"], block["q_bias"])
    o = attend(q, keys @ block["k_weight"].T, keys @ block["v_weight"].T)
    o = o * (y @ block["g_weight"].T).sigmoid()
    x = x + _gate(block, "attention", s) * (o @ block["o_weight"].T)
    y = _adaln(block, "transition", x, s, eps)
    hidden = functional.silu(y @ block["swish_weight"].T) * (y @ block["up_weight"].T)
    if "second_up_weight" in block:
        hidden = hidden * (y @ block["second_up_weight"].T)
    return x + _gate(block, "transition", s) * (hidden @ block["down_weight"].T)


def token_block(block, x, conditioning, bias, mask, heads, eps):
    """`bias` is `[batch, 1, heads, tokens, tokens]`, and `mask` is additive or None."""
    bias = bias if mask is None else bias + mask[:, None, None, None, :]
    return _block(block, x, conditioning, lambda *qkv: _attend(*qkv, bias, heads), eps)


def atom_block(block, x, conditioning, bias, first_keys, heads, eps, key_norm):
    """`bias` is `[batch, windows, heads, queries, keys]`."""
    batch, _, atoms, _ = x.shape
    index = first_keys[..., None] + torch.arange(KEYS)
    index = torch.where((index >= 0) & (index < atoms), index, atoms)  # a row of zeros

    def windows(t):
        t = functional.pad(t, (0, 0, 0, 1))
        return torch.stack([t[b][:, index[b]] for b in range(batch)])

    def attend(q, k, v):
        q = functional.pad(q, (0, 0, 0, -atoms % QUERIES)).unflatten(-2, (-1, QUERIES))
        return _attend(q, windows(k), windows(v), bias[:, None], heads).flatten(2, 3)[:, :, :atoms]

    return _block(block, x, conditioning, attend, eps, key_norm)


def token_mean(x, first_atoms, atom_weights, add):
    atom = torch.arange(x.shape[2])
    in_token = (atom >= first_atoms[:, :-1, None]) & (atom < first_atoms[:, 1:, None])
    return add + (in_token * atom_weights[:, None]).to(x.dtype)[:, None] @ x


def token_spread(x, tokens_of_atoms, add):
    in_token = tokens_of_atoms[..., None] == torch.arange(x.shape[2])
    return add + in_token.to(x.dtype)[:, None] @ x


def pair_bias(z, weight, eps):
    """`[blocks, batch, heads, tokens, tokens]`."""
    return torch.einsum("bijc,lhc->lbhij", layer_norm(z.to(weight.dtype), eps), weight)
