"""One contender at one length. It compiles at once, and runs when a line on stdin says so."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jax_alphafold2 import design, prediction


def _patch(task: str) -> None:
    import attnjit

    __import__("alphafold.model.model" if task == "prediction" else "colabdesign.af")
    attnjit.patch(quiet=True)


def _seconds(work: Any) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def main(folder: Path, task: str, contender: str, length: int, recycles: int, repeats: int) -> None:
    if contender == "fp32":
        jax.config.update("jax_default_matmul_precision", "highest")
    if contender == "attnjit":
        _patch(task)
    job = (
        prediction.Prediction(folder, length, contender, recycles)
        if task == "prediction"
        else design.Design(folder, length, contender)
    )
    began, began_cpu = time.perf_counter(), time.process_time()
    memory = job.compile().memory_analysis()
    figures: dict[str, Any] = {
        "compile_seconds": time.perf_counter() - began,
        "compile_cpu_seconds": time.process_time() - began_cpu,
        "scratch_bytes": memory.temp_size_in_bytes,
    }
    if contender == "attnjit":
        from attnjit._tally import Tally

        figures["summary"] = Tally.of_this_process().summary()
    results = {name: np.asarray(array, np.float32) for name, array in job.results().items()}
    np.savez(folder / f"{task}-{contender}-{length}.npz", **results)
    print("figures", json.dumps(figures), flush=True)

    if sys.stdin.readline():
        figures["seconds"] = min(_seconds(job.run) for _ in range(repeats))
        print("figures", json.dumps(figures), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3], *map(int, sys.argv[4:]))
