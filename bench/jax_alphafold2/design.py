"""A step of design with gradients, through ColabDesign's multimer model as BindCraft runs it."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from jax_alphafold2 import weights

_CHECKPOINT = "model_1_multimer_v3"


def _clip(x: Any, min: Any = None, max: Any = None, *, a_min: Any = None, a_max: Any = None) -> Any:
    return _new_clip(x, min if a_min is None else a_min, max if a_max is None else a_max)


# ColabDesign still uses names that JAX has removed.
_new_clip, jax.numpy.clip = jax.numpy.clip, _clip


def _model(folder: Path, length: int, **options: Any) -> Any:
    from colabdesign.af import mk_af_model

    model = mk_af_model(
        "hallucination",
        use_multimer=True,
        use_templates=True,
        data_dir=str(folder),
        model_names=[_CHECKPOINT],
        **options,
    )
    model.prep_inputs(length=length)
    model.restart(seed=0, mode="gumbel", reset_opt=False)
    model.set_weights(plddt=0.1, pae=0.4, con=1.0)
    model._inputs["opt"] = model.opt
    model._inputs["prev"] = {
        "prev_msa_first_row": np.zeros((length, 256), np.float32),
        "prev_pair": np.zeros((length, length, 128), np.float32),
        "prev_pos": np.zeros((length, 37, 3), np.float32),
    }
    return model


def write_weights(folder: Path) -> None:
    from colabdesign.af.alphafold.model.model import RunModel

    class Traced(Exception):
        pass

    def write(inputs: Any) -> None:
        runner = RunModel(model._cfg, use_multimer=True)
        shapes = jax.eval_shape(runner.init, jax.random.PRNGKey(0), inputs)
        weights.write(folder / f"params/params_{_CHECKPOINT}.npz", shapes)
        raise Traced

    model = _model(folder, 16, pre_callback=write)
    try:
        model._model["fn"](model._params, None, model._inputs, jax.random.PRNGKey(0))
    except Traced:
        return


class Design:
    def __init__(self, folder: Path, length: int, contender: str) -> None:
        self._model = model = _model(folder, length, use_bfloat16=contender != "fp32")
        self._step = model._model["grad_fn"]
        key = jax.random.PRNGKey(0)
        self._arguments = jax.device_put(
            (model._params, model._model_params[0], model._inputs, key)
        )

    def lower(self) -> Any:
        return self._step.lower(*self._arguments)

    def results(self) -> dict[str, Any]:
        (_, details), gradient = self._step(*self._arguments)
        return {"pair": details["prev"]["prev_pair"], "gradient": gradient["seq"]}

    def run(self) -> None:
        jax.block_until_ready(self._step(*self._arguments))
