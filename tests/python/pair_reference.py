"""Weights for the pair layers, and their updates in float64 at chosen rows and columns."""

import torch

from attnjit.torch import transition, triangle_attention_layer, trimul

LAYERS = {
    "starting": (triangle_attention_layer, {}),
    "ending": (triangle_attention_layer, {"ending": True}),
    "ending-transposed-bias": (triangle_attention_layer, {"ending": True, "transpose_bias": True}),
    "outgoing": (trimul, {}),
    "incoming": (trimul, {"incoming": True}),
    "transition": (transition, {}),
}


def make_weights(name, device, channels=128, hidden=128):
    wide, narrow = (hidden, channels), (channels, hidden)
    shapes = {
        triangle_attention_layer: dict(q=wide, k=wide, v=wide, bias=(4, channels), gate=wide),
        trimul: dict(a=wide, a_gate=wide, b=wide, b_gate=wide, gate=(channels, channels)),
        transition: dict(a=wide, b=wide),
    }[LAYERS[name][0]] | {"out": narrow}
    weights = {f"{n}_weight": torch.randn(s) * s[1] ** -0.5 for n, s in shapes.items()}
    norms = {"norm": channels} | ({"out_norm": hidden} if "a_gate" in shapes else {})
    for norm, width in norms.items():
        weights[f"{norm}_weight"] = 1 + 0.3 * torch.randn(width)
        weights[f"{norm}_bias"] = 0.3 * torch.randn(width)
    return {n: w.to(device) for n, w in weights.items()}


def apply(name, x, mask, weights, **options):
    function, fixed = LAYERS[name]
    return function(x, mask, **weights, **fixed, **options)


def exact_update(name, x, mask, weights, rows=slice(None), columns=slice(None)):
    """x is [N, N, channels] and mask is [N, N]."""
    w = {n.removesuffix("_weight"): t.double() for n, t in weights.items()}

    def norm(t, which="norm"):
        t = t.double() - t.double().mean(-1, keepdim=True)
        return t / (t.square().mean(-1, keepdim=True) + 1e-5).sqrt() * w[which] + w[f"{which}_bias"]

    y = norm(x[rows][:, columns])
    if name == "transition":
        a = y @ w["a"].T
        return (a * a.sigmoid() * (y @ w["b"].T)) @ w["out"].T * mask[rows][:, columns, None]
    gate = (y @ w["gate"].T).sigmoid()
    if name not in ("starting", "outgoing"):
        x, mask = x.transpose(0, 1), mask.T
    if name in ("outgoing", "incoming"):

        def factor(n, at):
            edges = norm(x[at])
            return edges @ w[n].T * (edges @ w[f"{n}_gate"].T).sigmoid() * mask[at][..., None]

        product = torch.einsum("ikc,jkc->ijc", factor("a", rows), factor("b", columns))
        return norm(product, "out_norm") @ w["out"].T * gate

    if name != "starting":
        rows, columns = columns, rows
    q, k, v = ((norm(x[rows]) @ w[n].T).unflatten(-1, (4, -1)) for n in "qkv")
    edges = x.transpose(0, 1) if name == "ending-transposed-bias" else x
    scores = torch.einsum("ijhd,ikhd->ijkh", q[:, columns], k) * q.shape[-1] ** -0.5
    scores = scores + norm(edges[columns]) @ w["bias"].T
    scores = scores.masked_fill(mask[rows][:, None, :, None] == 0, -1e9)
    out = torch.einsum("ijkh,ikhd->ijhd", scores.softmax(2), v).flatten(-2)
    return ((out if name == "starting" else out.transpose(0, 1)) * gate) @ w["out"].T
