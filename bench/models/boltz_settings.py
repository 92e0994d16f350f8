"""Boltz's hyperparameters. The package keeps most of them in its checkpoints, not in its code."""

from typing import Any

from models.interface import SMALL_BLOCKS


def hyperparameters(version: int, small: bool) -> dict[str, Any]:
    """The arguments of the class Boltz1 or Boltz2."""

    def blocks(count: int) -> int:
        return SMALL_BLOCKS if small else count

    def pairformer(count: int) -> dict[str, Any]:
        return {"num_blocks": blocks(count), "num_heads": 16, "dropout": 0.0, "v2": version == 2}

    atom_encoder = {"atom_encoder_depth": blocks(3), "atom_encoder_heads": 4}
    confidence = dict.fromkeys(("add_s_to_z_prod", "add_s_input_to_s", "add_z_input_to_z"), True)
    shared = {
        "atom_s": 128,
        "atom_z": 16,
        "token_s": 384,
        "token_z": 128,
        "num_bins": 64,
        "confidence_prediction": True,
        "alpha_pae": 1.0,
        "training_args": {},
        "validation_args": {},
        "diffusion_loss_args": {},
        "msa_args": {
            "msa_s": 64,
            "msa_blocks": blocks(4),
            "msa_dropout": 0.0,
            "z_dropout": 0.0,
            "use_paired_feature": version == 2,
            "subsample_msa": False,  # the option's help says True, but it is a flag that is off
        },
        "score_model_args": {
            **atom_encoder,
            "token_transformer_depth": blocks(24),
            "token_transformer_heads": 16,
            "atom_decoder_depth": blocks(3),
            "atom_decoder_heads": 4,
            "conditioning_transition_layers": 2,
            "dim_fourier": 256,
        },
        "steering_args": {
            "fk_steering": False,
            "physical_guidance_update": False,
            "contact_guidance_update": True,
            "num_particles": 3,
            "fk_lambda": 4.0,
            "fk_resampling_interval": 3,
            "num_gd_steps": 20,
        },
    }
    sampler = {"alignment_reverse_diff": True, "synchronize_sigmas": True}
    if version == 1:
        return shared | {
            "atom_feature_dim": 389,
            "embedder_args": atom_encoder,
            "pairformer_args": pairformer(48),
            "confidence_imitate_trunk": True,
            "confidence_model_args": {**confidence, "use_s_diffusion": True, "confidence_args": {}},
            "diffusion_process_args": {
                **sampler,
                "gamma_0": 0.605,
                "gamma_min": 1.107,
                "noise_scale": 0.901,
                "rho": 8,
                "step_scale": 1.638,
                "use_inference_model_cache": True,
            },
        }
    flags = ("add_method_conditioning", "add_modified_flag", "add_cyclic_flag", "add_mol_type_feat")
    return shared | {
        "atom_feature_dim": 388,
        "embedder_args": atom_encoder | dict.fromkeys(flags, True),
        "pairformer_args": pairformer(64),
        "use_templates": True,
        "use_templates_v2": True,
        "template_args": {"template_dim": 64, "template_blocks": 2},
        "confidence_model_args": {
            **confidence,
            "pairformer_args": pairformer(8),
            "confidence_args": {"use_separate_heads": True},
        },
        "diffusion_process_args": {**sampler, "sigma_min": 1e-4},
        "bond_type_feature": True,
        "fix_sym_check": True,
        "cyclic_pos_enc": True,
        "predict_bfactor": True,
        "validate_structure": False,
    }
