"""Times a whole AlphaFold3 prediction on its XLA path, on its default kernels, and on attnjit.

    python bench/jax_models
    python bench/jax_models --tokens 256 --modes default,attnjit

A job is one protein with a ligand and an MSA, a sixteenth short of its bucket. The weights are
random, and the settings are the defaults: 10 recycles, 200 steps and 5 samples. `xla` has none of
tokamax's kernels, for attention or gated units, as on ROCm. Nothing is downloaded.

All programs are compiled side by side, so compare their compile times only with each other. Then
each runs alone, once, and again if that took under 10 s. Errors are relative, against the same
prediction in full fp32, at the first size and without the padding.

Needs AlphaFold3's Python environment, and `attnjit` on PATH. `--out` also gets `jobs/` and
`model/`, which `run_alphafold.py` takes as `--input_dir` and `--model_dir`.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

BENCH = Path(__file__).resolve().parents[1]
sys.path[0] = str(BENCH)

from jax_models.rows import MODES, OUTPUTS, READY, Row  # noqa: E402


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "bench/jax_models",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--tokens", default="384,768,1280", help="the buckets, of at least 48: %(default)s")
    add("--modes", default=",".join((*MODES, "fp32")), help="%(default)s")
    add("--msa-rows", type=int, default=2048)
    add("--out", type=Path, default=Path("build/jax_models"), help="keeps the programs and logs")
    add("--only", choices=("prepare", "compile", "predict"), help="one of the steps, in this order")
    add("--small", action="store_true", help="few blocks, recycles and steps")
    options = parser.parse_args()
    modes, sizes = options.modes.split(","), [int(size) for size in options.tokens.split(",")]
    if unknown := set(modes) - {*MODES, "fp32"}:
        parser.error(f"unknown mode {unknown.pop()!r}")
    options.rows = [Row(mode, size) for size in sizes for mode in modes if mode != "fp32"]
    options.reference = Row("fp32", sizes[0])
    if "fp32" in modes:
        options.rows.insert(0, options.reference)
    options.out = options.out.resolve()
    return options


def start(step: str, row: Row, options: argparse.Namespace) -> "subprocess.Popen[str]":
    words = [sys.executable, "-m", "jax_models.worker", step, str(options.out), str(row)]
    words += ["--small"] if options.small else []
    if row.mode == "attnjit" and step == "compile":
        words = ["attnjit", "run", "--", *words]
    variables = {
        "XLA_FLAGS": "--xla_gpu_enable_triton_gemm=false",
        **os.environ,
    }  # its Dockerfile's
    variables["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    variables["PYTHONPATH"] = os.pathsep.join((str(BENCH), os.environ.get("PYTHONPATH", "")))
    row.file(options.out, f"{step}.json").unlink(missing_ok=True)
    with row.file(options.out, f"{step}.log").open("w") as log:
        pipe = subprocess.PIPE
        out = pipe if step == "predict" else log
        return subprocess.Popen(words, env=variables, stdin=pipe, stdout=out, stderr=log, text=True)


def finish(step: str, row: Row, process: "subprocess.Popen[str]", folder: Path) -> bool:
    process.communicate("\n")
    log = row.file(folder, f"{step}.log").read_text(errors="replace").splitlines()
    shown = log[-25:] if process.returncode else [line for line in log if "attnjit" in line]
    outcome = f"FAILED with {process.returncode}" if process.returncode else figures_of(row, folder)
    print(f"{row}, {step}: {outcome}", *shown, sep="\n  | ", file=sys.stderr, flush=True)
    return process.returncode == 0


def prepare(options: argparse.Namespace) -> bool:
    options.out.mkdir(parents=True, exist_ok=True)
    smallest = Row("xla", 48)
    smallest.write_job(options.out, msa_rows=2)
    for row in options.rows:
        row.write_job(options.out, options.msa_rows)
    return finish("checkpoint", smallest, start("checkpoint", smallest, options), options.out)


def compile_programs(options: argparse.Namespace) -> bool:
    started = {row: start("compile", row, options) for row in options.rows}
    is_warm = True
    if jobs := [str(row.job(options.out)) for row in options.rows if row.mode == "attnjit"]:
        buckets = f"--buckets={options.tokens}"
        is_warm = not subprocess.call(["attnjit", "prewarm", "--preset=alphafold3", buckets, *jobs])
    return all([finish("compile", *item, options.out) for item in started.items()]) and is_warm


def predict(options: argparse.Namespace) -> bool:
    started = {row: start("predict", row, options) for row in options.rows}
    for process in started.values():
        next((line for line in process.stdout or () if line.strip() == READY), None)
    is_whole = all([finish("predict", *item, options.out) for item in started.items()])
    print_times(options.rows, options.out)
    if options.reference in options.rows and is_whole:
        print_errors(options.rows, options.reference, options.out)
    return is_whole and all(figures_of(row, options.out)["is_finite"] for row in options.rows)


def figures_of(row: Row, folder: Path) -> dict[str, Any]:
    files = (row.file(folder, f"{step}.json") for step in ("compile", "predict"))
    read = (json.loads(file.read_text()) for file in files if file.exists())
    return {name: value for figures in read for name, value in figures.items()}


def print_row(*cells: object) -> None:
    print("|", *(f"{cell} |" for cell in cells))


def print_times(rows: list[Row], folder: Path) -> None:
    columns = {
        "first run, s": ("first_seconds", 1),
        "second run, s": ("second_seconds", 1),
        "peak, GiB": ("peak_bytes", 2**30),
        "tracing, s": ("trace_seconds", 1),
        "XLA's compile, s": ("compile_seconds", 1),
        "both, CPU-seconds": ("processor_seconds", 1),
    }
    print_row("tokens", "mode", *columns)
    print_row(*["---"] * (2 + len(columns)))
    for row in rows:
        figures = figures_of(row, folder)
        cells = (f"{figures[n] / unit:.2f}" if n in figures else "" for n, unit in columns.values())
        print_row(row.tokens, row.mode, *cells)


def print_errors(rows: list[Row], reference: Row, folder: Path) -> None:
    expected = np.load(reference.file(folder, "npz"))
    print()
    print_row(f"error at {reference.tokens} tokens", *OUTPUTS)
    print_row(*["---"] * (1 + len(OUTPUTS)))
    for row in rows:
        if row.tokens == reference.tokens and row != reference:
            got = np.load(row.file(folder, "npz"))
            norm = np.linalg.norm
            errors = (norm(got[name] - expected[name]) / norm(expected[name]) for name in OUTPUTS)
            print_row(row.mode, *(f"{error:.2e}" for error in errors))


def main() -> int:
    options = parse_arguments()
    if options.only in (None, "prepare") and not prepare(options):
        return 1
    steps = {"compile": compile_programs, "predict": predict}  # a failed row leaves the others
    succeeded = [step(options) for name, step in steps.items() if options.only in (None, name)]
    return 0 if all(succeeded) else 1


if __name__ == "__main__":
    sys.exit(main())
