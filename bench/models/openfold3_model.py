"""OpenFold3, as `run_openfold predict` sets it up."""

import contextlib
import copy
import importlib.resources
from typing import Any
from unittest import mock

import torch
import yaml  # type: ignore[import-untyped]
from openfold3.entry_points import import_utils
from openfold3.projects.of3_all_atom import model
from openfold3.projects.of3_all_atom.config.model_config import model_config
from torch import Tensor
from torch.nn.functional import one_hot

from models.interface import SMALL_BLOCKS, Effort, Features, Model, Prediction
from models.protein import Protein


def _shrink(config: Any) -> None:
    for name, value in config.items():
        if name == "no_blocks":
            config[name] = SMALL_BLOCKS
        elif isinstance(value, type(config)):
            _shrink(value)


class OpenFold3(Model):
    effort = Effort(recycles=3, steps=200, samples=5)
    default_kernels = "triton"
    bfloat16 = False
    tf32 = True
    stages = (
        "template_embedder.forward",
        "msa_module.forward",
        "pairformer_stack.forward",
        "sample_diffusion.forward",
        "aux_heads.forward",
    )

    def _build(self) -> torch.nn.Module:
        import_utils._configure_torch_backend()  # expandable segments, on NVIDIA
        files = importlib.resources.files("openfold3.projects.of3_all_atom.config")
        presets = yaml.safe_load((files / "model_setting_presets.yml").read_text())
        config = copy.deepcopy(model_config)
        config.update(presets["predict"])
        if self.small:
            _shrink(config.architecture)
        return model.OpenFold3(config)

    def unit_steps(self) -> contextlib.AbstractContextManager[Any]:
        return mock.patch.object(self.network.sample_diffusion, "step_scale", 1.0)

    def _use_kernels(self, kernels: str) -> None:
        settings = self.network.settings.memory.eval
        settings.use_triton_triangle_kernels = kernels == "triton"
        settings.use_cueq_triangle_kernels = kernels == "cuequivariance"

    def _features(self, protein: Protein) -> Features:
        tokens, templates = protein.tokens, len(protein.backbones)
        no_token = torch.zeros(tokens, dtype=torch.int32)
        features = protein.chain_features() | {
            "restype": one_hot(protein.residues, 32),
            "is_protein": (~protein.is_ligand).int(),
            **dict.fromkeys(("is_ligand", "is_atomized"), protein.is_ligand.int()),
            **dict.fromkeys(("is_rna", "is_dna"), no_token),
            "cyclic_mask": no_token.bool(),
            "token_mask": torch.ones(tokens),
            "token_bonds": protein.bonds.int(),
            "start_atom_index": protein.first_atoms,
            "num_atoms_per_token": protein.atom_counts,
            "atom_to_token_index": protein.atom_tokens,
            "atom_mask": torch.ones(protein.atoms),
            "ref_mask": torch.ones(protein.atoms, dtype=torch.int32),
            "ref_element": one_hot(protein.elements - 1, 119),
            "msa": protein.msa.to(torch.uint8),
            "msa_mask": torch.ones(protein.msa.shape),
            "num_paired_seqs": torch.tensor(1),
            "profile": protein.profile(32),
            "template_restype": protein.residues.repeat(templates, 1),
            "template_pseudo_beta_mask": torch.ones(templates, tokens),
            "template_backbone_frame_mask": torch.ones(templates, tokens),
            "template_pseudo_beta_coords": protein.backbones[:, :, 1].contiguous(),
            "template_frame_atom_coords": protein.backbones,
        }
        return {k: (v.int() if v.dtype == torch.long else v)[None] for k, v in features.items()}

    def _predict(self, features: Features, effort: Effort) -> Prediction:
        shared = self.network.shared
        shared.num_recycles = effort.recycles
        shared.diffusion.no_full_rollout_steps = effort.steps
        shared.diffusion.no_full_rollout_samples = effort.samples
        _, out = self.network(features)
        return Prediction(
            out["si_trunk"][0, 0],
            out["zij_trunk"][0, 0],
            out["atom_positions_predicted"][0],
            out["plddt_logits"][0],
        )

    def _denoise(
        self, features: Features, single: Tensor, pair: Tensor, schedule: Tensor
    ) -> Tensor:
        inputs, _, _ = self.network.input_embedder(features, use_high_precision_attention=True)
        with torch.autocast(self.device.type, torch.float32):  # as in the model's own rollout
            return self.network.sample_diffusion(
                batch={name: value[:, None] for name, value in features.items()},
                si_input=inputs[:, None],
                si_trunk=single[None, None],
                zij_trunk=pair[None, None],
                noise_schedule=schedule,
                no_rollout_samples=self.effort.samples,
                use_conditioning=True,
                chunk_size=self.network.settings.memory.eval.chunk_size,
                use_high_precision_attention=True,
            )[0]
