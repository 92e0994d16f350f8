"""OpenFold3's template embedder: equal templates run once, and few passes make their input."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from attnjit.torch._patching import pair, templates
from attnjit.torch._patching.replacement import Call, Keep
from attnjit.torch._patching.structure import LINEAR, NORM, Submodule

# Templates go through the stack together while they have no more pairs than this between them.
_PAIRS_TOGETHER = 1 << 20

# In the order of _pair_features().
_PAIR_LINEARS = (
    "dgram_linear",
    "pseudo_beta_mask_linear",
    "x_linear",
    "y_linear",
    "z_linear",
    "backbone_mask_linear",
)
_TYPE_LINEARS = "aatype_linear_1", "aatype_linear_2"

_SKIPS = {
    "template_pair_embedder": Submodule(
        ("TemplatePairEmbedderAllAtom",), dict.fromkeys(_PAIR_LINEARS + _TYPE_LINEARS, LINEAR)
    ),
    "template_pair_stack": Submodule(("TemplatePairStack",), {"layer_norm": NORM}),
}
_STACK_OPTIONS = (
    "chunk_size",
    "use_deepspeed_evo_attention",
    "use_cueq_triangle_kernels",
    "use_triton_triangle_kernels",
    "use_lma",
    "inplace_safe",
)


def _pair_features(embedder: Any, batch: dict[str, Tensor]) -> Tensor:
    from openfold3.core.model.feature_embedders import template_embedders as own

    def for_pairs(mask: Tensor) -> Tensor:
        return mask[..., None] * mask[..., None, :] * same_chain

    same_chain = batch["asym_id"][:, None, :, None] == batch["asym_id"][:, None, None, :]
    has_beta = for_pairs(batch["template_pseudo_beta_mask"])[..., None]
    has_frame = for_pairs(batch["template_backbone_frame_mask"])[..., None]
    bins = embedder.distogram
    positions = batch["template_pseudo_beta_coords"].float()
    distogram = own.dgram_from_positions(positions, bins.min_bin, bins.max_bin, bins.n_bins)
    direction = own.unit_vector_from_frame_atom_coords(batch["template_frame_atom_coords"].float())
    return torch.cat(
        (distogram.mul_(has_beta), has_beta, torch.stack(direction, -1) * has_frame, has_frame), -1
    )


def _embedded(embedder: Any, batch: dict[str, Tensor]) -> Tensor:
    if not hasattr(embedder, "distogram"):  # 0.5.0, whose features come ready
        ready: Tensor = embedder._embed_feats(batch)
        return ready
    weight = torch.cat([getattr(embedder, name).weight for name in _PAIR_LINEARS], 1)
    t = functional.linear(_pair_features(embedder, batch).to(weight.dtype), weight)
    types = batch["template_restype"].long()
    t += embedder.aatype_linear_1.weight.T[types][..., None, :]
    t += embedder.aatype_linear_2.weight.T[types][..., None, :, :]
    return t


def _stack(call: Call, t: Tensor) -> Tensor:
    """Without its norm."""
    mask = call.options["pair_mask"][:, None].to(call.options["z"].dtype).expand(t.shape[:-1])
    options = {name: call.options[name] for name in _STACK_OPTIONS if name in call.options}
    for block in call.module.template_pair_stack._prep_blocks(t=t, mask=mask, **options):
        t = block(t)
    return t


def embed(call: Call) -> Any:
    if (keep := templates.objection(call, _SKIPS)) is not None:
        return keep
    m, batch, z = call.module, call.options["batch"], call.options["z"]
    embedder, norm = m.template_pair_embedder, m.template_pair_stack.layer_norm
    if (
        keep := pair.inner_objection(
            [getattr(embedder, n) for n in _PAIR_LINEARS + _TYPE_LINEARS], norm.weight, norm.bias
        )
    ) is not None:
        return keep
    features = {
        n: v for n, v in batch.items() if n.startswith("template_") and isinstance(v, Tensor)
    }
    if z.ndim != 4 or z.dtype == torch.float64:
        return Keep("its input has an unusual shape or dtype")
    counts = templates.distinct(sorted(features.values(), key=Tensor.numel), dimension=1)
    numbers, together = list(counts), max(_PAIRS_TOGETHER // z.shape[:-1].numel(), 1)

    from_pairs = embedder.linear_z(embedder.layer_norm_z(z))[:, None]
    mean = torch.zeros_like(from_pairs[:, 0], dtype=torch.float32)
    for first in range(0, len(numbers), together):
        group = numbers[first : first + together]
        own = {
            name: torch.stack([value[:, n] for n in group], 1) for name, value in features.items()
        }
        t = _stack(call, _embedded(embedder, batch | own).add_(from_pairs)).float()
        # PyTorch's layer norm is several times slower than this on so many short rows.
        variance, centre = torch.var_mean(t, -1, correction=0, keepdim=True)
        gain = (variance + norm.eps).rsqrt()
        t -= centre
        for place, number in enumerate(group):
            mean.addcmul_(t[:, place], gain[:, place], value=counts[number] / sum(counts.values()))
        del t
    normed = torch.addcmul(norm.bias, mean, norm.weight).to(from_pairs.dtype)
    return m.linear_t(normed.relu_())
