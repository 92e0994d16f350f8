"""Makes what a model would download: its checkpoint, with random weights, and its dictionary.

    python -m commands.downloads {boltz,boltz-affinity,openfold3,protenix} FOLDER {full,small}

Each runs in a process of its own, and imports only its own model.
"""

import collections
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from models import weights


def _random_state(build: Callable[[], torch.nn.Module]) -> dict[str, torch.Tensor]:
    with weights.skipping_initialisation():
        network = build()
    weights.randomise(network)
    return network.state_dict()


def _boltz_checkpoint(path: Path, small: bool, **more: object) -> None:
    import pytorch_lightning
    from boltz.model.models.boltz2 import Boltz2

    from models.boltz_settings import hyperparameters

    # Boltz reads this one by attribute, and PyTorch loads only a few types.
    training: Any = collections.OrderedDict()
    vars(training).update(max_lr=0.0, weight_decay=0.0, diffusion_multiplicity=1, recycling_steps=3)
    settings = hyperparameters(2, small) | more | {"training_args": training}
    checkpoint = {
        "state_dict": _random_state(lambda: Boltz2(**settings)),
        "hyper_parameters": settings,
        "pytorch-lightning_version": pytorch_lightning.__version__,
    }
    torch.save(checkpoint, path)


def boltz(folder: Path, small: bool) -> None:
    from commands import chemistry

    chemistry.write_for_boltz(folder / "mols")
    for name in ("mols.tar", "boltz2_aff.ckpt"):  # downloaded if missing, even when not needed
        (folder / name).write_text("unused")  # boltz-community takes an empty one for missing
    _boltz_checkpoint(folder / "boltz2_conf.ckpt", small)


def boltz_affinity(folder: Path, small: bool) -> None:
    """The heads' real sizes are only in the real checkpoint. These are a guess."""

    def head(blocks: int) -> dict[str, Any]:
        transformer = {"token_s": 384, "num_blocks": 12, "num_heads": 8}
        return {
            "pairformer_args": {"num_blocks": 1 if small else blocks, "dropout": 0.0},
            "transformer_args": transformer | {"activation_checkpointing": False},
        }

    _boltz_checkpoint(
        folder / "boltz2_aff.ckpt",
        small,
        affinity_prediction=True,
        affinity_ensemble=True,
        affinity_model_args1=head(8),
        affinity_model_args2=head(4),
    )


def _block_counts(config: dict[str, Any]) -> dict[str, Any]:
    """The part of OpenFold3's settings that says how deep each stack is."""
    inner = {key: _block_counts(value) for key, value in config.items() if isinstance(value, dict)}
    own = {key: value for key, value in config.items() if key == "no_blocks"}
    return own | {key: counts for key, counts in inner.items() if counts}


def openfold3(folder: Path, small: bool) -> None:
    from models.openfold3_model import OpenFold3

    network = OpenFold3("cpu", small).network
    torch.save(network.state_dict(), folder / "openfold3.pt")
    if small:
        architecture = _block_counts(network.config.architecture.to_dict())
        architecture["shared"] = {"num_recycles": 1, "diffusion": {"no_full_rollout_steps": 4}}
        (folder / "architecture.json").write_text(json.dumps(architecture))


def protenix(folder: Path, small: bool) -> None:
    from commands import chemistry
    from models.protenix_model import Protenix

    common, checkpoints = folder / "common", folder / "checkpoint"
    for part in (common, checkpoints):
        part.mkdir(exist_ok=True)
    chemistry.write_for_protenix(common)
    for name in ("obsolete_release_date.csv", "clusters-by-entity-40.txt"):
        (common / name).touch()
    state = Protenix("cpu", small).network.state_dict()
    torch.save({"model": state}, checkpoints / f"{Protenix.name}.pt")


if __name__ == "__main__":
    what, destination, size = sys.argv[1:]
    makers = {
        "boltz": boltz,
        "boltz-affinity": boltz_affinity,
        "openfold3": openfold3,
        "protenix": protenix,
    }
    makers[what](Path(destination), size == "small")
