"""Protenix in three sizes, as `protenix pred` sets it up for up to 2560 tokens.

The layer norm is PyTorch's unless LAYERNORM_TYPE says otherwise: Protenix's own needs nvcc.
Under two seeds in five, Protenix applies dropout between recycles. Seed 0 is not one of them.
"""

import contextlib
import copy
import os
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from configs import configs_base, configs_data, configs_inference, configs_model_type
from protenix.config.config import parse_configs
from torch import Tensor
from torch.nn.functional import one_hot

from models.interface import SMALL_BLOCKS, Effort, Features, Model, Prediction
from models.protein import Protein

os.environ.setdefault("LAYERNORM_TYPE", "torch")  # read by the next import

from protenix.model import protenix

_GAP = 31


def _shrink(config: Any) -> None:
    for name, value in config.items():
        if name == "n_blocks":
            config[name] = min(value, SMALL_BLOCKS)
        elif isinstance(value, type(config)):
            _shrink(value)


def _no_templates(tokens: int) -> Features:
    """Protenix runs its template stack on four masked templates when the job has none."""
    pairs = (4, tokens, tokens)
    return {
        "template_aatype": torch.tensor([[_GAP], [0], [0], [0]]).repeat(1, tokens),
        "template_distogram": torch.zeros(*pairs, 39),
        "template_unit_vector": torch.zeros(*pairs, 3),
        "template_pseudo_beta_mask": torch.zeros(pairs),
        "template_backbone_frame_mask": torch.zeros(pairs),
    }


class Protenix(Model):
    name = "protenix_base_default_v1.0.0"
    effort = Effort(recycles=9, steps=200, samples=5)
    default_kernels = "cuequivariance"
    bfloat16 = True
    tf32 = True
    stages = (
        "template_embedder.forward",
        "msa_module.forward",
        "pairformer_stack.forward",
        "sample_diffusion",
        "confidence_head.forward",
    )
    float32_confidence = True

    def _build(self) -> torch.nn.Module:
        defaults = configs_base.configs | {"data": configs_data.data_configs}
        defaults = copy.deepcopy(defaults | configs_inference.inference_configs)
        config = parse_configs(defaults, fill_required_with_null=True)
        config.update(type(config)(configs_model_type.model_configs[self.name]))
        config.model_name = self.name
        config.skip_amp.confidence_head = self.float32_confidence
        if self.small:
            _shrink(config.model)
        with contextlib.redirect_stdout(None):
            return protenix.Protenix(config)

    def _without_gradients(self) -> contextlib.AbstractContextManager[Any]:
        return torch.no_grad()

    @contextlib.contextmanager
    def unit_steps(self) -> Iterator[None]:
        sampler = self.network.configs.sample_diffusion
        usual, sampler.step_scale_eta = sampler.step_scale_eta, 1.0
        try:
            yield
        finally:
            sampler.step_scale_eta = usual

    def _use_kernels(self, kernels: str) -> None:
        config = self.network.configs
        config.triangle_attention = "torch" if kernels == "plain" else kernels
        config.triangle_multiplicative = config.triangle_attention

    def _features(self, protein: Protein) -> Features:
        in_token = torch.arange(protein.atoms) - protein.first_atoms[protein.atom_tokens]
        return {
            **protein.chain_features(),
            **_no_templates(protein.tokens),
            "restype": one_hot(protein.residues, 32).float(),
            "has_frame": torch.ones(protein.tokens, dtype=torch.long),
            "token_bonds": protein.bonds.float(),
            "atom_to_token_idx": protein.atom_tokens,
            "atom_to_tokatom_idx": in_token,
            "distogram_rep_atom_mask": torch.zeros_like(in_token).index_fill(
                0, protein.centre_atoms, 1
            ),
            "is_ligand": protein.is_ligand[protein.atom_tokens].long(),
            "ref_mask": torch.ones_like(in_token),
            "ref_element": one_hot(protein.elements - 1, 128),
            "ref_charge": torch.zeros_like(in_token),
            "msa": protein.msa,
            "profile": protein.profile(32),
        }

    def _predict(self, features: Features, effort: Effort) -> Prediction:
        network = self.network
        network.N_cycle = effort.recycles + 1
        network.configs.sample_diffusion.update(N_step=effort.steps, N_sample=effort.samples)
        trunk: list[Tensor] = []

        def recorded_trunk(**arguments: Any) -> list[Tensor]:  # the model does not return it
            trunk.extend(type(network).get_pairformer_output(network, **arguments))
            return trunk

        with mock.patch.object(network, "get_pairformer_output", recorded_trunk):
            out, _, _ = network(
                input_feature_dict=features,
                label_full_dict=None,
                label_dict=None,
                mc_dropout_apply_rate=network.configs.mc_dropout_apply_rate,
            )
        return Prediction(trunk[1], trunk[2], out["coordinate"], out["plddt"])

    def _denoise(
        self, features: Features, single: Tensor, pair: Tensor, schedule: Tensor
    ) -> Tensor:
        network, diffusion = self.network, self.network.diffusion_module
        features = network.relative_position_encoding.generate_relp(features)
        features = protenix.update_input_feature_dict(features)
        inputs = network.input_embedder(features)
        names = ["atom_to_token_idx", "d_lm", "v_lm", "pad_info"]
        names += ["ref_pos", "ref_charge", "ref_mask", "ref_element", "ref_atom_name_chars"]
        with torch.autocast("cuda", enabled=False):
            pair = diffusion.diffusion_conditioning.prepare_cache(features["relp"], pair.float())
            atom_pairs, atoms = diffusion.atom_attention_encoder.prepare_cache(
                **{name: features[name] for name in names}, r_l=True, z=pair
            )
        return network.sample_diffusion(
            denoise_net=diffusion,
            input_feature_dict=features,
            s_inputs=inputs,
            s_trunk=single,
            z_trunk=None,
            pair_z=pair,
            p_lm=atom_pairs,
            c_l=atoms,
            N_sample=self.effort.samples,
            noise_schedule=schedule,
            inplace_safe=True,
            enable_efficient_fusion=network.enable_efficient_fusion,
        )


class ProtenixV2(Protenix):
    name = "protenix-v2"
    float32_confidence = False


class ProtenixMini(Protenix):
    name = "protenix_mini_default_v0.5.0"
    effort = Effort(recycles=3, steps=5, samples=5)  # with --use_default_params
