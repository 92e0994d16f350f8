"""ColabFold's prediction of one chain, built by its own functions with its own defaults."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from jax_alphafold2 import weights

PADDING = 10  # as ColabFold pads all but the longest job
_DEPTH = 6000  # fills the MSA's 512 clusters and 5,120 extra rows
_RESIDUES = np.array(list("ARNDCQEGHILKMFPSTWYV-"))


def _raw_features(length: int, depth: int) -> dict[str, Any]:
    from alphafold.data import pipeline
    from colabfold.batch import mk_mock_template

    random = np.random.default_rng(0)
    query = random.integers(20, size=length)
    mutated = random.random((depth, length)) < 0.4
    msa = np.where(mutated, random.integers(21, size=mutated.shape), query).astype(np.int32)
    msa[0] = query
    sequence = "".join(_RESIDUES[query])
    return {
        **pipeline.make_sequence_features(sequence, "query", length),
        **mk_mock_template(sequence),
        "msa": msa,
        "deletion_matrix_int": np.zeros_like(msa),
        "num_alignments": np.full(length, depth, np.int32),
    }


def _features(runner: Any, length: int, depth: int) -> dict[str, Any]:
    from colabfold.batch import pad_input

    features = runner.process_features(_raw_features(length - PADDING, depth), random_seed=0)
    features["asym_id"] = np.zeros_like(features["aatype"])
    return pad_input(features, runner, "model_3", length, False)


def _first_pass(features: dict[str, Any], length: int) -> dict[str, Any]:
    shapes = {"msa_first_row": (length, 256), "pair": (length, length, 128), "pos": (length, 37, 3)}
    previous = {f"prev_{name}": np.zeros(shape, np.float16) for name, shape in shapes.items()}
    return {name: array[:1] for name, array in features.items()} | {"prev": previous}


def write_weights(folder: Path, blocks: int | None = None) -> None:
    from alphafold.model import config, model

    settings = config.model_config("model_3_ptm")
    if blocks:
        settings.model.embeddings_and_evoformer.evoformer_num_block = blocks
    runner = model.RunModel(settings)
    batch = _first_pass(_features(runner, 16, 8), 16)
    shapes = jax.eval_shape(runner.init, jax.random.PRNGKey(0), batch)
    weights.write(folder / "params/params_model_3_ptm.npz", shapes)
    for number in "1245":  # ColabFold opens all five
        (folder / f"params/params_model_{number}_ptm.npz").symlink_to("params_model_3_ptm.npz")
    (folder / "params/download_finished.txt").touch()


class Prediction:
    def __init__(self, folder: Path, length: int, contender: str, recycles: int) -> None:
        from colabfold.alphafold.models import load_models_and_params

        ((_, self._runner, _),) = load_models_and_params(
            num_models=1,
            use_templates=False,
            num_recycles=recycles,
            model_order=[3],
            model_type="alphafold2_ptm",
            data_dir=folder,
            rank_by="plddt",
            max_seq=512,
            max_extra_seq=5120,
            use_bfloat16=contender != "fp32",
            use_fast_kernels=contender == "fast",
            compile_mode="fast" if contender == "fp32" else "tuned",
        )
        self._length, self._features = length, _features(self._runner, length, _DEPTH)
        batch = _first_pass(self._features, length)
        self._arguments = self._runner.params, jax.random.PRNGKey(0), batch

    def lower(self) -> Any:
        return self._runner.apply.lower(*self._arguments)

    def results(self) -> dict[str, Any]:
        """Of one pass, without the padding."""
        real, result = self._length - PADDING, self._runner.apply(*self._arguments)
        return {
            "pair": result["prev"]["prev_pair"][:real, :real],
            "single": result["prev"]["prev_msa_first_row"][:real],
            "positions": result["prev"]["prev_pos"][:real],
        }

    def run(self) -> None:
        self._runner.predict(self._features)
