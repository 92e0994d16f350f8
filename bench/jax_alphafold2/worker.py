"""One contender at one length. A line on stdin has it compile, and another has it timed."""

import importlib
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jax_alphafold2 import design, prediction

_IMPORTS = {
    "prediction": ("colabfold.batch", "alphafold.model.model"),
    "design": ("colabdesign.af",),
}


def _note(event: str) -> None:
    print(time.strftime("%X"), *sys.argv[3:6], event, file=sys.stderr, flush=True)


def _seconds(work: Any) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def main(
    folder: Path, flags: str, task: str, contender: str, length: int, recycles: int, repeats: int
) -> None:
    for name in _IMPORTS[task]:
        importlib.import_module(name)
    # After the imports, since ColabDesign overwrites the variable.
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {flags}".strip()
    if contender == "fp32":
        jax.config.update("jax_default_matmul_precision", "highest")
    if contender == "attnjit":
        importlib.import_module("attnjit").patch(quiet=True)
    sys.stdin.readline()  # the weights are written
    job = (
        prediction.Prediction(folder, length, contender, recycles)
        if task == "prediction"
        else design.Design(folder, length, contender)
    )
    _note("is loaded")
    began, began_cpu = time.perf_counter(), time.process_time()
    lowered, traced = job.lower(), time.perf_counter()
    memory = lowered.compile().memory_analysis()
    figures: dict[str, Any] = {
        "trace_seconds": traced - began,
        "compile_seconds": time.perf_counter() - traced,
        "compile_cpu_seconds": time.process_time() - began_cpu,
        "scratch_bytes": memory.temp_size_in_bytes,
    }
    if contender == "attnjit":
        from attnjit._tally import Tally

        figures["summary"] = Tally.of_this_process().summary()
    _note(f"is compiled: {figures}")
    results = {name: np.asarray(array, np.float32) for name, array in job.results().items()}
    np.savez(folder / f"{task}-{contender}-{length}.npz", **results)
    print("figures", json.dumps(figures), flush=True)

    if sys.stdin.readline():
        figures["seconds"] = min(_seconds(job.run) for _ in range(repeats))
        print("figures", json.dumps(figures), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3], sys.argv[4], *map(int, sys.argv[5:]))
