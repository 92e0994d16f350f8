"""Boltz-2 and Boltz-1, as `boltz predict` sets them up."""

import contextlib
import os
from typing import Any
from unittest import mock

import torch
from boltz.data import const
from boltz.model.models import boltz2
from torch import Tensor
from torch.nn.functional import one_hot

from models.boltz_settings import hyperparameters
from models.interface import Effort, Features, Model, Prediction
from models.protein import Protein

_ATOM_WINDOW = 32


def _atom_features(protein: Protein) -> Features:
    """Atoms are padded to whole windows."""
    shared = protein.chain_features()
    features = {name: value for name, value in shared.items() if name.startswith("ref_")} | {
        "ref_element": one_hot(protein.elements, const.num_elements),
        "atom_to_token": one_hot(protein.atom_tokens, protein.tokens),
        "atom_pad_mask": torch.ones(protein.atoms),
        "atom_resolved_mask": torch.ones(protein.atoms, dtype=torch.bool),
    }
    padding = -protein.atoms % _ATOM_WINDOW
    return {k: torch.cat([v, v.new_zeros(padding, *v.shape[1:])]) for k, v in features.items()}


def _no_template(tokens: int) -> Features:
    """Boltz-2 runs its template stack on one masked template when the job has none."""
    masks = ("template_mask", "template_mask_cb", "template_mask_frame", "visibility_ids")
    points = ("template_cb", "template_ca", "template_frame_t")
    return {
        **dict.fromkeys(masks, torch.zeros(1, tokens)),
        **dict.fromkeys(points, torch.zeros(1, tokens, 3)),
        "template_frame_rot": torch.zeros(1, tokens, 3, 3),
        "template_restype": one_hot(torch.zeros(1, tokens, dtype=torch.long), const.num_tokens),
    }


def _no_contacts(tokens: int) -> Features:
    kinds = const.contact_conditioning_info
    unspecified = torch.full((tokens, tokens), kinds["UNSPECIFIED"])
    return {
        "contact_conditioning": one_hot(unspecified, len(kinds)),
        "contact_threshold": torch.zeros(tokens, tokens),
        "contact_pair_index": torch.zeros(2, 0, dtype=torch.long),
        "contact_union_index": torch.zeros(0, dtype=torch.long),
        "contact_negation_mask": torch.zeros(0, dtype=torch.bool),
        "contact_thresholds": torch.zeros(0),
    }


class Boltz2(Model):
    effort = Effort(recycles=3, steps=200, samples=1)
    default_kernels = "cuequivariance"
    bfloat16 = True
    tf32 = False
    stages = (
        "template_module.forward",
        "msa_module.forward",
        "pairformer_module.forward",
        "structure_module.sample",
        "confidence_module.forward",
    )

    def _build(self) -> torch.nn.Module:
        return boltz2.Boltz2(**hyperparameters(2, self.small))

    def unit_steps(self) -> contextlib.AbstractContextManager[Any]:
        return mock.patch.object(self.network.structure_module, "step_scale", 1.0)

    def _use_kernels(self, kernels: str) -> None:
        for variable in ("CUEQ_DEFAULT_CONFIG", "CUEQ_DISABLE_AOT_TUNING"):
            os.environ.setdefault(variable, "1")
        self.network.use_kernels = kernels == "cuequivariance"

    def _features(self, protein: Protein) -> Features:
        tokens, alanine = protein.tokens, const.token_ids["ALA"]
        atoms = _atom_features(protein)
        no_token = torch.zeros(tokens, dtype=torch.long)
        features = protein.chain_features() | atoms | _no_template(tokens) | _no_contacts(tokens)
        features |= {
            "res_type": one_hot(protein.residues + alanine, const.num_tokens),
            "mol_type": torch.where(
                protein.is_ligand,
                const.chain_type_ids["NONPOLYMER"],
                const.chain_type_ids["PROTEIN"],
            ),
            "method_feature": no_token + const.method_types_ids["x-ray diffraction"],
            "modified": no_token,
            "cyclic_period": no_token.float(),
            "token_pad_mask": torch.ones(tokens),
            "token_bonds": protein.bonds[..., None].float(),
            "type_bonds": protein.bonds.long(),
            "token_to_rep_atom": one_hot(protein.centre_atoms, len(atoms["ref_pos"])),
            "frames_idx": (protein.first_atoms[:, None] + torch.arange(3))[None] % protein.atoms,
            "msa": protein.msa + alanine,
            "has_deletion": protein.deletions > 0,
            "msa_mask": torch.ones_like(protein.msa),
            "msa_paired": torch.zeros(protein.msa.shape),
            "profile": protein.profile(const.num_tokens, alanine),
        }
        return {name: value[None] for name, value in features.items()}

    def _predict(self, features: Features, effort: Effort) -> Prediction:
        out = self.network(
            features,
            recycling_steps=effort.recycles,
            num_sampling_steps=effort.steps,
            diffusion_samples=effort.samples,
            max_parallel_samples=5,
            run_confidence_sequentially=True,
        )
        return Prediction(out["s"][0], out["z"][0], out["sample_atom_coords"], out["plddt"])

    def _conditioning(self, features: Features, single: Tensor, pair: Tensor) -> dict[str, Any]:
        names = ("q", "c", "to_keys", "atom_enc_bias", "atom_dec_bias", "token_trans_bias")
        values = self.network.diffusion_conditioning(
            s_trunk=single,
            z_trunk=pair,
            relative_position_encoding=self.network.rel_pos(features),
            feats=features,
        )
        return {"diffusion_conditioning": dict(zip(names, values, strict=True))}

    def _denoise(
        self, features: Features, single: Tensor, pair: Tensor, schedule: Tensor
    ) -> Tensor:
        inputs = self.network.input_embedder(features)
        conditioning = self._conditioning(features, single[None], pair[None])
        sampler = self.network.structure_module
        with (
            mock.patch.object(sampler, "sample_schedule", lambda _: schedule),
            torch.autocast("cuda", enabled=False),
        ):
            return sampler.sample(
                s_trunk=single[None].float(),
                s_inputs=inputs.float(),
                feats=features,
                num_sampling_steps=1,
                atom_mask=features["atom_pad_mask"],
                multiplicity=self.effort.samples,
                max_parallel_samples=5,
                steering_args=self.network.steering_args,
                **conditioning,
            )["sample_atom_coords"]


class Boltz1(Boltz2):
    bfloat16 = False

    def _build(self) -> torch.nn.Module:
        from boltz.model.models import boltz1  # only this model needs fairscale

        return boltz1.Boltz1(**hyperparameters(1, self.small))

    def _features(self, protein: Protein) -> Features:
        features = super()._features(protein)
        no_pocket = torch.zeros(1, protein.tokens, dtype=torch.long)
        return features | {
            "msa": one_hot(features["msa"], const.num_tokens),
            "pocket_feature": one_hot(no_pocket, len(const.pocket_contact_info)),
            "frames_idx": features["frames_idx"][0],
        }

    def _conditioning(self, features: Features, single: Tensor, pair: Tensor) -> dict[str, Any]:
        return {"z_trunk": pair, "relative_position_encoding": self.network.rel_pos(features)}
