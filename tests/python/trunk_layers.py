"""The real packages' pair biases, MSA layers, template embedders and heads, on hard inputs.

Each builder gives a module, and a function that calls it on the same inputs each time.
"""

import copy

import pytest
import torch

from real_models import hard_job, load, pair_inputs, randomised

_TOKENS, _ROWS, _WIDTH = 9, 5, 64


def _inputs():
    """Two entries that differ. The last tokens and the last row are padding, with holes besides."""
    entries = [pair_inputs(_WIDTH, _TOKENS) for _ in range(2)]
    z, pair_mask = (torch.cat(tensors) for tensors in zip(*entries, strict=True))
    pair_mask[1, 2, 5] = 0
    msa_mask = (torch.rand(2, _ROWS, _TOKENS) < 0.8).float()
    msa_mask[:, -1] = msa_mask[..., -2:] = 0
    return torch.randn(2, _ROWS, _TOKENS, _WIDTH), msa_mask, z, pair_mask


def pair_bias(package):
    m, _, z, pair_mask = _inputs()
    s, mask = m[:, 0], pair_mask[:, 1]
    if package == "openfold3":
        from openfold3.core.model.layers.attention_pair_bias import AttentionPairBias

        layer = AttentionPairBias(*[_WIDTH] * 5, 16, 4)
        return randomised(layer), lambda: layer(s, z, mask)
    if package == "boltz":
        from boltz.model.layers.attentionv2 import AttentionPairBias

        layer = AttentionPairBias(_WIDTH, _WIDTH, 4)
        return randomised(layer), lambda: layer(s, z, mask, s)
    from protenix.model.modules.transformer import AttentionPairBias

    layer = AttentionPairBias(
        has_s=False, create_offset_ln_z=True, n_heads=4, c_a=_WIDTH, c_z=_WIDTH
    )
    return randomised(layer), lambda: layer(s[0], None, z[0])


def outer_product_mean(package):
    m, mask, _, _ = _inputs()
    if package == "boltz":
        from boltz.model.layers.outer_product_mean import OuterProductMean

        layer = OuterProductMean(_WIDTH, 32, 32)
        return randomised(layer), lambda: layer(m, mask.long())
    if package == "openfold3":
        from openfold3.core.model.layers.outer_product_mean import OuterProductMean
    else:
        from protenix.model.triangular.layers import OuterProductMean

        m, mask = m[0], None
    # With the usual epsilon, the padded pairs would be a thousand times the others, and hide them.
    layer = OuterProductMean(_WIDTH, 32, 32, eps=0.5)
    return randomised(layer), lambda: layer(m, mask)


def pair_weighted_averaging(package):
    m, _, z, mask = _inputs()
    if package == "openfold3":
        from openfold3.core.model.layers.msa import MSAPairWeightedAveraging

        layer = MSAPairWeightedAveraging(_WIDTH, 8, _WIDTH, 8)
        return randomised(layer), lambda: layer(m, z, mask)
    if package == "boltz":
        from boltz.model.layers.pair_averaging import PairWeightedAveraging

        # A padded token's scores are added to -1e6, where float32 would round them to sixteenths.
        layer = PairWeightedAveraging(_WIDTH, _WIDTH, 32, 2)
        return randomised(layer), lambda: layer(m, z, mask, False)[:, :, :-2]
    from protenix.model.modules.pairformer import MSAPairWeightedAveraging

    layer = MSAPairWeightedAveraging(_WIDTH, 8, _WIDTH)
    return randomised(layer), lambda: layer(m[0], z[0])


def single_block(package):
    """A Pairformer block, of which only the update of s is given."""
    m, _, z, pair_mask = _inputs()
    s, mask = torch.cat([m[:, 0], m[:, 1]], -1), pair_mask[:, 1]
    if package == "openfold3":
        from openfold3.core.model.latent.pairformer import PairFormerBlock

        block = PairFormerBlock(128, _WIDTH, 32, 4, _WIDTH, 32, 2, "swiglu", 2, 0.25, False, 1e9)
    elif package == "boltz":
        from boltz.model.layers.pairformer import PairformerLayer

        block = PairformerLayer(128, _WIDTH, num_heads=4, pairwise_num_heads=2, v2=True)
    else:
        from protenix.model.modules.pairformer import PairformerBlock

        block = PairformerBlock(4, _WIDTH, 128, _WIDTH, no_heads_pair=2)
        return randomised(block), lambda: block(s[0], z[0], None)[0] - s[0]
    return randomised(block), lambda: block(s, z, mask, pair_mask)[0] - s


def msa_block(_):
    from boltz.model.modules.trunkv2 import MSALayer

    m, msa_mask, z, pair_mask = (tensor[:1] for tensor in _inputs())
    layer = MSALayer(_WIDTH, _WIDTH, 0.15, 0.25, pairwise_num_heads=2)

    def updates():
        new_z, new_m = layer(z, m, pair_mask, msa_mask)
        return (new_z - z)[:, :-2, :-2], (new_m - m)[:, :, :-2]

    return randomised(layer), updates


def templates(package):
    """Of two chains. The first and third of four are equal. Boltz's job has none."""
    model = load("boltz2" if package == "boltz" else package, "cpu")
    features = hard_job(model, 7, padding=2)
    tokens = features["asym_id"].shape[-1]
    z, mask = pair_inputs(128, tokens)
    features["asym_id"] = (torch.arange(tokens) > 3).expand_as(features["asym_id"])
    if package == "boltz":
        layer = randomised(copy.deepcopy(model.network.template_module))
        return layer, lambda: z + layer(z, features, mask)
    dimension = 1 if package == "openfold3" else 0
    for name in [name for name in features if name.startswith("template_")]:
        values = features[name]
        if not values.is_floating_point():
            values = torch.randint_like(values, 20)
        elif name.endswith("mask"):
            values = (torch.rand_like(values) < 0.8).float()
        else:
            values = 5 * torch.randn_like(values)
        features[name] = values.index_select(dimension, torch.tensor([0, 1, 0, 3]))
    layer = randomised(copy.deepcopy(model.network.template_embedder))
    if package == "openfold3":
        return layer, lambda: layer(
            features, z, mask, chunk_size=4, inplace_safe=not torch.is_grad_enabled()
        )
    return layer, lambda: layer(features, z[0])


def confidence(_, samples=3, cutoff=0):
    """Above `cutoff` tokens, OpenFold3 takes one sample at a time."""
    model = load("openfold3", "cpu")
    batch = {name: value[:, None] for name, value in hard_job(model, 7, padding=2).items()}
    tokens, atoms = batch["token_mask"].shape[-1], batch["atom_mask"].shape[-1]
    trunk = {
        "si_trunk": torch.randn(1, 1, tokens, 384),
        "zij_trunk": torch.randn(1, 1, tokens, tokens, 128),
        "atom_positions_predicted": 5 * torch.randn(1, samples, atoms, 3),
    }
    inputs = torch.randn(1, 1, tokens, 449)
    layer = randomised(copy.deepcopy(model.network.aux_heads))
    layer.per_sample_token_cutoff = cutoff

    def call():
        results = layer(batch, inputs, trunk, True, inplace_safe=not torch.is_grad_enabled())
        return tuple(results[name] for name in sorted(results))

    return layer, call


_BUILDERS = {
    "single block": single_block,
    "pair bias": pair_bias,
    "outer product mean": outer_product_mean,
    "pair-weighted averaging": pair_weighted_averaging,
    "templates": templates,
    "MSA block": msa_block,
    "confidence": confidence,
}
_ONLY_IN = {"MSA block": "boltz", "confidence": "openfold3"}
LAYERS = [
    (package, part)
    for package in ("openfold3", "boltz", "protenix")
    for part in _BUILDERS
    if _ONLY_IN.get(part, package) == package
]


def build(package, part, **options):
    pytest.importorskip(package)
    torch.manual_seed(0)
    return _BUILDERS[part](package, **options)
