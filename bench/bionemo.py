"""Times BioNeMo IR's OpenFold3, the fastest peer, on the protein that whole_model.py predicts.

    bionemo.py 384 737 1299

It needs `pip install bionemo-ir`, and not OpenFold3. It computes in bfloat16, residuals included.
Each length is predicted once to compile and to capture its graphs, and then timed.
"""

import argparse
import collections
import functools
import importlib
import importlib.util
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from models.protein import random_protein

MSA_ROWS, TEMPLATES = 2048, 4
EFFORT = {"recycling_steps": 3, "num_sampling_steps": 200, "diffusion_samples": 5}


def features(tokens: int, device: str) -> dict[str, Tensor]:
    """As OpenFold3's, but with the MSA and the templates already expanded."""
    protein = random_protein(tokens, MSA_ROWS, 0, 0)
    no_token = torch.zeros(tokens, dtype=torch.int32)
    betas = protein.backbones[:, :, 1].to(device)
    offsets = betas[:, :, None] - betas[:, None]
    distances = offsets.norm(dim=-1)
    bins = ((distances - 3.25) / 1.25).clamp(0, 38).long()
    made = protein.chain_features() | {
        "restype": one_hot(protein.residues, 32),
        "is_protein": no_token + 1,
        **dict.fromkeys(("is_rna", "is_dna", "is_ligand", "is_atomized"), no_token),
        "token_mask": torch.ones(tokens),
        "token_bonds": protein.bonds.int(),
        "start_atom_index": protein.first_atoms,
        "num_atoms_per_token": protein.atom_counts,
        "atom_to_token_index": protein.atom_tokens,
        "atom_mask": torch.ones(protein.atoms),
        "ref_mask": torch.ones(protein.atoms, dtype=torch.int32),
        "ref_element": one_hot(protein.elements - 1, 119),
        "msa": one_hot(protein.msa.to(device), 32),
        "msa_mask": torch.ones(protein.msa.shape),
        "num_paired_seqs": torch.tensor(1),
        "profile": protein.profile(32),
        "template_restype": one_hot(protein.residues.repeat(TEMPLATES, 1), 32),
        "template_pseudo_beta_mask": torch.ones(TEMPLATES, tokens),
        "template_backbone_frame_mask": torch.ones(TEMPLATES, tokens),
        "template_distogram": one_hot(bins, 39).float(),
        "template_unit_vector": offsets / (distances[..., None] + 1e-6),
    }
    return {k: (v.int() if v.dtype == torch.long else v)[None].to(device) for k, v in made.items()}


def count_fallbacks() -> collections.Counter[str]:
    """Two of its products fall back on cuEquivariance. Without that, PyTorch stands in."""
    calls: collections.Counter[str] = collections.Counter()

    def counted(name: str, plain: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        calls[name] += 1
        return plain(*args, **kwargs)

    if importlib.util.find_spec("cuequivariance_ops_torch") is None:
        for name in ("dual_gemm_x_x", "dual_gemm_x0_x1"):
            module = importlib.import_module(f"bionemo_ir._torch.custom_ops.{name}.ops")
            plain = getattr(module, f"_invoke_vanilla_{name}")
            setattr(module, f"_invoke_cuequiv_{name}", functools.partial(counted, name, plain))
    return calls


def build() -> Any:
    from bionemo_ir.models.openfold3 import OpenFold3

    config = OpenFold3.get_pretrained_config(None)
    # By default it copies every sample's logits to the host, which whole_model.py does not time.
    config.auxiliary_heads_config.offload_pairformer_outputs = False
    model = OpenFold3(config=config, include_load_weights=False).cuda().eval()
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        if weight.dim() > 1:
            weight.normal_(std=0.5 * weight.shape[-1] ** -0.5)
        else:
            weight.normal_(mean=float(name.endswith("weight")), std=0.1)
    for module in model.modules():
        if hasattr(module, "post_load_weights"):  # which folds the norms into the weights
            module.post_load_weights()
    return model


def predict(model: Any, batch: dict[str, Tensor], **effort: int) -> float:
    """Gives the seconds. Reading the result waits for the GPU."""
    began = time.perf_counter()
    with torch.inference_mode():
        coordinates = model(dict(batch), **(EFFORT | effort))["atom_positions_predicted"]
    if not coordinates.isfinite().all():
        raise ArithmeticError("the result is not finite")
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tokens", nargs="+", type=int)
    parser.add_argument("--pause", action="store_true", help="wait for a line on stdin to time")
    options = parser.parse_args()
    os.environ.setdefault("BIOIR_LOG_LEVEL", "WARNING")
    torch.set_grad_enabled(False)
    torch.set_float32_matmul_precision("high")

    fallbacks = count_fallbacks()
    model = build()
    if options.pause:  # so that it compiles while others use the GPU
        for tokens in options.tokens:
            predict(model, features(tokens, "cuda"), recycling_steps=0, num_sampling_steps=4)
        torch.cuda.empty_cache()
        print("ready", flush=True)
        sys.stdin.readline()
    for tokens in options.tokens:
        batch = features(tokens, "cuda")
        first, warm = (predict(model, batch) for _ in range(2))
        print(f"BioNeMo IR, {tokens} tokens: {warm:.2f} s warm, {first:.2f} s at first", flush=True)
    if fallbacks:
        print(f"PyTorch stood in for cuEquivariance: {dict(fallbacks)}")


if __name__ == "__main__":
    main()
