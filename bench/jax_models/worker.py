"""One step of the benchmark in a process of its own: `python -m jax_models.worker STEP FOLDER ROW`.

A program is compiled in one process and run in another, whose peak memory is thus the run's alone.
"""

import argparse
import functools
import json
import pickle
import sys
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import serialize_executable

from jax_models import chemistry
from jax_models.rows import OUTPUTS, READY, Row

_AGAIN_BELOW_SECONDS = 10  # where loading the kernels is a large part of a first run


def _attention(row: Row) -> str:
    is_default = row.mode in ("default", "attnjit") and jax.default_backend() == "gpu"
    return "triton" if is_default else "xla"


def write_checkpoint(folder: Path, row: Row, small: bool) -> None:
    from jax_models import network

    batch = network.features(row.job(folder), row.tokens)
    network.write_checkpoint(folder / "model", network.configuration("xla", small=small), batch)


def compile_program(folder: Path, row: Row, small: bool) -> dict[str, float]:
    import tokamax

    from jax_models import network

    if _attention(row) == "xla":  # its flag would leave these to Triton, on NVIDIA alone
        unit = tokamax.gated_linear_unit
        tokamax.gated_linear_unit = functools.partial(unit, implementation="xla")
    batch = network.features(row.job(folder), row.tokens)
    weights = _weights(folder, row, lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype))
    config = network.configuration(_attention(row), row.mode == "fp32", small)
    start, processor_start = time.perf_counter(), time.process_time()
    with jax.default_matmul_precision("highest" if row.mode == "fp32" else None):
        forward = jax.jit(network.transformed(config).apply)
        lowered = forward.lower(weights, jax.random.PRNGKey(1), batch)
    traced = time.perf_counter()
    program = lowered.compile()
    figures = {
        "trace_seconds": traced - start,
        "compile_seconds": time.perf_counter() - traced,
        "processor_seconds": time.process_time() - processor_start,
    }
    row.file(folder, "program").write_bytes(
        pickle.dumps((serialize_executable.serialize(program), batch))
    )
    return figures


def _weights(folder: Path, row: Row, convert: Any) -> dict[str, dict[str, Any]]:
    from alphafold3.model import params

    weights: dict[str, dict[str, Any]] = {}
    with (folder / "model" / "random.bin").open("rb") as file:
        for scope, name, array in params.read_records(file):
            array = array.astype(np.float32) if row.mode == "fp32" else array
            weights.setdefault(scope, {})[name] = convert(array)
    return weights


def predict(folder: Path, row: Row) -> dict[str, float]:
    """Waits for a line on standard input, and then has the GPU to itself."""
    import tokamax  # noqa: F401 (registers the handlers of its kernels)

    if row.mode == "attnjit":
        from attnjit.jax import _gpus

        if gpus := _gpus.find():
            _gpus.connect(gpus)  # as tracing would have

    serialised, batch = pickle.loads(row.file(folder, "program").read_bytes())
    program = serialize_executable.deserialize_and_load(*serialised)
    arguments = _weights(folder, row, jax.device_put), jax.random.PRNGKey(1), jax.device_put(batch)
    jax.block_until_ready(arguments)
    print(READY, flush=True)
    sys.stdin.readline()

    def run() -> tuple[Any, float]:
        start = time.perf_counter()
        return jax.block_until_ready(program(*arguments)), time.perf_counter() - start

    result, seconds = run()
    memory = jax.local_devices()[0].memory_stats() or {}
    figures = {"first_seconds": seconds, "peak_bytes": memory.get("peak_bytes_in_use", 0)}
    if seconds < _AGAIN_BELOW_SECONDS and row.mode != "fp32":
        figures["second_seconds"] = run()[1]
    outputs = _without_padding(result, batch, row)
    figures["is_finite"] = all(bool(np.isfinite(array).all()) for array in outputs.values())
    np.savez(row.file(folder, "npz"), **outputs)
    return figures


def _without_padding(result: Any, batch: Any, row: Row) -> dict[str, Any]:
    real, atoms = row.real_tokens, batch["pred_dense_atom_mask"].astype(bool)
    some = min(real, 384)  # rows of the pair tensor, which would fill the disk
    arrays = (
        np.asarray(result["single_embeddings"])[:real],
        np.asarray(result["pair_embeddings"][:some])[:, :real],
        np.asarray(result["diffusion_samples"]["atom_positions"])[:, atoms],
        np.asarray(result["predicted_lddt"])[:, atoms],
        np.asarray(result["full_pae"])[:, :real, :real],
    )
    return dict(zip(OUTPUTS, arrays, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=("checkpoint", "compile", "predict"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("row", type=Row.parse)
    parser.add_argument("--small", action="store_true")
    options = parser.parse_args()
    del sys.argv[1:]  # tokamax would parse them
    folder, row = options.folder, options.row
    if options.step == "checkpoint":
        chemistry.write(folder)
    chemistry.use(folder)
    if options.step == "checkpoint":
        write_checkpoint(folder, row, options.small)
        return
    if options.step == "compile":
        figures = compile_program(folder, row, options.small)
    else:
        figures = predict(folder, row)
    row.file(folder, f"{options.step}.json").write_text(json.dumps(figures))


if __name__ == "__main__":
    main()
