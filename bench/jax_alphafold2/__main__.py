"""Times AlphaFold2 with random weights, and measures its errors against full float32.

    PYTHONPATH=bench python -m jax_alphafold2 FOLDER --prediction 256 512 --design 256

A prediction is ColabFold's of one chain, with a full MSA: its default, its fast kernels, and
attnjit. A design step is ColabDesign's pass with gradients. Each has a process of its own. They
compile side by side, and are then timed one at a time. The errors are against a contender `fp32`,
at the shortest length.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

CONTENDERS = {"prediction": ("default", "fast", "attnjit"), "design": ("default", "attnjit")}
Run = tuple[str, str, int]  # the task, the contender and the length


def _write_weights(folder: Path, tasks: list[str]) -> None:
    program = "import sys, pathlib; from jax_alphafold2.{} import write_weights as w;"
    program += "w(pathlib.Path(sys.argv[1]))"
    names = {"prediction": "3_ptm", "design": "1_multimer_v3"}
    writers = [
        subprocess.Popen(
            [sys.executable, "-c", program.format(task), folder],
            env=os.environ | {"JAX_PLATFORMS": "cpu"},
        )
        for task in tasks
        if not (folder / f"params/params_model_{names[task]}.npz").exists()
    ]
    for writer in writers:
        writer.wait()


def _start(options: argparse.Namespace, run: Run) -> "subprocess.Popen[str]":
    arguments = options.folder, options.xla_flags, *run, options.recycles, options.repeats
    # The processes share the GPU, so none may take most of its memory ahead.
    shared = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.9"}
    return subprocess.Popen(
        [sys.executable, "-m", "jax_alphafold2.worker", *map(str, arguments)],
        env=os.environ | shared | {"TF_FORCE_UNIFIED_MEMORY": "0"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def _go_on(worker: "subprocess.Popen[str]") -> None:
    with contextlib.suppress(BrokenPipeError):  # it then counts as failed
        print(file=worker.stdin, flush=True)


def _next_figures(worker: "subprocess.Popen[str]") -> dict[str, Any] | None:
    assert worker.stdout
    lines = (line for line in worker.stdout if line.startswith("figures "))
    return next((json.loads(line.partition(" ")[2]) for line in lines), None)


def _errors(folder: Path, run: Run) -> dict[str, float]:
    """Relative, in the L2 norm."""
    task, contender, length = run
    paths = [folder / f"{task}-{name}-{length}.npz" for name in (contender, "fp32")]
    if contender == "fp32" or not all(path.exists() for path in paths):
        return {}
    found, expected = map(np.load, paths)
    return {
        name: float(np.linalg.norm(found[name] - expected[name]) / np.linalg.norm(expected[name]))
        for name in expected
    }


def _line(run: Run, figures: dict[str, Any], errors: dict[str, float]) -> str:
    words = [f"{run[0]} {run[2]} {run[1]}:"]
    words += [f"{figures['seconds']:.3f} s,"] if "seconds" in figures else []
    words.append(f"{figures['scratch_bytes'] / 1e9:.2f} GB of scratch,")
    words.append(f"traced in {figures['trace_seconds']:.1f} s,")
    words.append(f"compiled in {figures['compile_seconds']:.1f} s")
    words.append(f"({figures['compile_cpu_seconds']:.1f} s of CPU for both)")
    words += (f"; {name} error {error:.2e}" for name, error in errors.items())
    return " ".join(words).replace(" ;", ";")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="for the weights and results")
    for task in CONTENDERS:
        parser.add_argument(f"--{task}", type=int, nargs="+", default=[], metavar="LENGTH")
    parser.add_argument("--skip", nargs="+", default=[], metavar="[TASK:]CONTENDER")
    parser.add_argument("--xla-flags", default="", help="for all, beside the models' own")
    parser.add_argument("--recycles", type=int, default=3)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--wait-for", type=Path, help="time nothing until this file exists")
    options = parser.parse_args()

    lengths = {task: getattr(options, task) for task in CONTENDERS if getattr(options, task)}
    runs = [(task, "fp32", min(own)) for task, own in lengths.items()]
    runs += [(task, c, n) for task, own in lengths.items() for n in own for c in CONTENDERS[task]]
    runs = [run for run in runs if {run[1], f"{run[0]}:{run[1]}"}.isdisjoint(options.skip)]
    workers = {run: _start(options, run) for run in runs}
    _write_weights(options.folder, list(lengths))
    for worker in workers.values():
        _go_on(worker)
    compiled = {run: _next_figures(worker) for run, worker in workers.items()}
    print("compiled", flush=True)
    while options.wait_for and not options.wait_for.exists():
        time.sleep(0.1)

    for run, worker in workers.items():
        figures = compiled[run]
        if figures and run[1] != "fp32":
            _go_on(worker)
            figures = _next_figures(worker)
        worker.communicate()
        errors = _errors(options.folder, run)
        print(_line(run, figures, errors) if figures else f"{run} failed", flush=True)
        if figures and "summary" in figures:
            print(f"  {figures['summary']}", flush=True)
    return int(any(worker.returncode for worker in workers.values()))


if __name__ == "__main__":
    sys.exit(main())
