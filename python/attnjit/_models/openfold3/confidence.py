"""OpenFold3's confidence heads, in less memory.

The model holds every sample's pair tensor until all have their logits, which at 4,000 tokens is
41 GB beside the logits' own 41. Here each has its logits as soon as it is made.
"""

from typing import Any

import torch
from torch import Tensor

from attnjit.torch._patching import projections
from attnjit.torch._patching.replacement import Call, Keep
from attnjit.torch._patching.structure import LINEAR, NORM, Submodule

_HEAD_SKIPS = {"layer_norm": NORM, "linear": LINEAR}
SKIPS = {
    "pairformer_embedding": Submodule(("PairformerEmbedding",)),
    "pae": Submodule(("PredictedAlignedErrorHead",), _HEAD_SKIPS),
    "pde": Submodule(("PredictedDistanceErrorHead",), _HEAD_SKIPS),
}
_NOT_FOR_THE_STACK = "batch", "output", "use_zij_trunk_embedding", "offload_inference"


def embed_pairs(call: Call) -> Any:
    """Makes one sample's pair tensor with no other of its size."""
    m, options = call.module, call.options
    s, z, x = options["si_input"], options["zij"], options["x_pred"]
    if torch.is_grad_enabled() or x.shape[:-2] != z.shape[:-3]:
        return Keep(None)
    lower = torch.linspace(m.min_bin, m.max_bin, m.no_bin, device=z.device, dtype=z.dtype) ** 2
    upper = torch.cat([lower[1:], lower.new_full((1,), m.inf)])
    squares = (x[..., None, :] - x[..., None, :, :]).square().sum(-1, keepdim=True)
    by_row, by_column = m.linear_i(s.unsqueeze(-2)), m.linear_j(s.unsqueeze(-3))
    pairs = m.linear_distance(((squares > lower) & (squares < upper)).to(x.dtype))
    return pairs.to(torch.promote_types(pairs.dtype, z.dtype)).add_(z).add_(by_row).add_(by_column)


def _logits(call: Call, head: Any, z: Tensor) -> Tensor:
    """A view, whose bins lie apart."""
    planar = projections.pair_biases(call, [head.layer_norm], [head.linear], z)[0]
    return planar.unflatten(0, z.shape[:2]).movedim(2, -1)


def _embed_samples(call: Call, x: Tensor, names: list[str]) -> tuple[Tensor, dict[str, Tensor]]:
    """The samples' single representations, and their logits from the heads of these names."""
    m, trunk, mask = call.module, call.options["output"], call.options["batch"]["token_mask"]
    options = {name: v for name, v in call.options.items() if name not in _NOT_FOR_THE_STACK}
    options |= {"si": trunk["si_trunk"], "zij": trunk["zij_trunk"], "single_mask": mask}
    options["pair_mask"] = mask[..., None] * mask[..., None, :]
    samples, tokens, cutoff = x.shape[1], x.shape[2], m.per_sample_token_cutoff
    together = 1 if cutoff is not None and tokens > cutoff else samples
    singles, logits = [], {}
    for first in range(0, samples, together):
        part = slice(first, first + together)
        s, z = m.pairformer_embedding.pairformer_emb(x_pred=x[:, part], **options)
        singles.append(s)
        for name in names if first == 0 else ():  # only now, since the first stack may race
            logits[name] = z.new_empty(*x.shape[:-1], tokens, getattr(m, name).c_out)
        if "pae" in logits:
            logits["pae"][:, part] = _logits(call, m.pae, z)
        one_way = _logits(call, m.pde, z)
        del z
        one_way = one_way.contiguous()
        torch.add(one_way, one_way.transpose(2, 3), out=logits["pde"][:, part])
        del one_way
    return torch.cat(singles, 1), logits


def heads(call: Call) -> Any:
    from openfold3.core.model.heads import head_modules as own

    m, batch, trunk = call.module, call.options["batch"], call.options["output"]
    z, positions = trunk["zij_trunk"], trunk["atom_positions_predicted"]
    is_usual = z.ndim == 5 and z.shape[1] == 1 and call.options["use_zij_trunk_embedding"]
    if m.training or torch.is_grad_enabled() or torch.compiler.is_compiling() or not is_usual:
        return Keep(None)
    names = ["pae", "pde"] if m.config.pae.enabled else ["pde"]
    for head in (getattr(m, name) for name in names):
        if (keep := projections.bias_objection([head.layer_norm], [head.linear], z)) is not None:
            return keep

    results = {"distogram_logits": m.distogram(z=z)}
    x, _ = own.get_token_representative_atoms(
        batch=batch, x=positions.to(trunk["si_trunk"].dtype), atom_mask=batch["atom_mask"]
    )
    s, logits = _embed_samples(call, x, names)
    atoms = own.broadcast_token_feat_to_atoms(
        token_mask=batch["token_mask"],
        num_atoms_per_token=batch["num_atoms_per_token"],
        token_feat=batch["token_mask"],
        max_num_atoms_per_token=m.max_atoms_per_token,
    ).expand(*positions.shape[:-2], -1)
    results["plddt_logits"] = m.plddt(s=s, max_atom_per_token_mask=atoms)
    results["experimentally_resolved_logits"] = m.experimentally_resolved(s, atoms)
    results |= {f"{name}_logits": value for name, value in logits.items()}
    return {name: value.to(positions.dtype) for name, value in results.items()}
