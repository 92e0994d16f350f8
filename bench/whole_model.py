"""Times whole predictions of OpenFold3, Boltz and Protenix, with and without attnjit.

    whole_model.py openfold3:384,737,1299 boltz2:384,737:plain,attnjit protenix

The models have their default settings, and random weights and features. The paths are:

    default         the kernels that the model's command line picks on an NVIDIA GPU
    plain           PyTorch's kernels alone, which Boltz and Protenix run on ROCm
    cuequivariance  cuEquivariance's, which are the default of Boltz and Protenix
    fp32            plain, with neither bfloat16 nor TF32
    attnjit         the default, after attnjit.patch()

All the models are built and warmed up at once, on short predictions. Then each row is timed alone.
"""

import argparse
import concurrent.futures
import dataclasses
import gc
import json
import sys
import time
import traceback
from pathlib import Path
from typing import Any

import models
from models import process

PATHS = ("default", "plain", "cuequivariance", "fp32", "attnjit")
WARM_UP = {"recycles": 0, "steps": 4}  # enough to compile every kernel and tune the chunk sizes

Figures = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Row:
    model: str
    tokens: int
    path: str
    inside: bool = False


def parse_rows(text: str) -> list[Row]:
    name, tokens, paths = [*text.split(":", 2), "", ""][:3]
    usual = "default,attnjit" if name == "openfold3" else "plain,default,attnjit"
    chosen = (paths or usual).split(",")
    if name not in models.NAMES or not set(chosen) <= set(PATHS):
        raise argparse.ArgumentTypeError(
            f"{text}: the models are {', '.join(models.NAMES)}; the paths are {', '.join(PATHS)}"
        )
    return [Row(name, int(n), path) for n in (tokens or "384,737").split(",") for path in chosen]


def predict(setup: process.Setup, row: Row, effort: dict[str, int]) -> Figures:
    """Runs in the model's process, and leaves the GPU's memory free for the others."""
    import torch

    try:
        figures = _predict(setup, row, effort)
    except Exception as error:
        traceback.print_exc()
        figures = {"error": repr(error)}
    gc.collect()
    torch.cuda.empty_cache()
    return figures


def _predict(setup: process.Setup, row: Row, effort: dict[str, int]) -> Figures:
    import torch

    from models import stages

    model = process.model(setup)
    features = model.features(row.tokens)
    on_gpu = setup.device == "cuda"
    wait = torch.cuda.synchronize if on_gpu else lambda: None
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    timing = stages.timed(model, row.inside and setup.patched)
    with model.path("default" if setup.patched else row.path), timing as by_stage:
        wait()
        began = time.perf_counter()
        prediction = model.predict(features, **effort)
        wait()
        seconds = time.perf_counter() - began
    memory = torch.cuda.memory_stats() if on_gpu else {}
    figures = {
        "device": torch.cuda.get_device_name() if on_gpu else "CPU",
        "seconds": seconds,
        "stages": by_stage,
        "peak_bytes": memory.get("allocated_bytes.all.peak", 0),
        "peak_reserved_bytes": memory.get("reserved_bytes.all.peak", 0),
        "out_of_memory": memory.get("num_ooms", 0),  # in this process so far
    }
    if setup.patched:
        import attnjit
        from attnjit import _ledger

        figures["kept"] = {part: list(reasons) for part, reasons in _ledger.entries.kept.items()}
        figures["races"] = [dataclasses.asdict(race) for race in _ledger.entries.races]
        figures["counters"] = dataclasses.asdict(attnjit.counters())
    if not all(tensor.isfinite().all() for tensor in prediction.tensors().values()):
        figures["error"] = "the result is not finite"
    return figures


def _result(future: "concurrent.futures.Future[Figures]") -> Figures:
    error = future.exception()
    return {"error": repr(error)} if error else future.result()


def describe(result: Figures, earlier: list[Figures]) -> str:
    label = f"{result['model']}, {result['tokens']} tokens, {result['path']}"
    if "error" in result:
        return f"{label}: failed: {result['error']}"
    parts = [f"{result['seconds']:.2f} s", f"{result['peak_bytes'] / 2**30:.2f} GiB"]
    parts += (
        f"{other['seconds'] / result['seconds']:.2f}x {other['path']}"
        for other in earlier
        if "error" not in other and all(other[key] == result[key] for key in ("model", "tokens"))
    )
    if result["out_of_memory"]:
        parts.append("memory ran out earlier, so its chunks may be too small: time it alone")
    parts += (f"kept {part} ({'; '.join(why)})" for part, why in result.get("kept", {}).items())
    by_stage = ", ".join(f"{stage} {s:.2f}" for stage, s in result["stages"].items())
    return f"{label}: {', '.join(parts)}\n    {by_stage}"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", type=parse_rows, metavar="MODEL[:TOKENS[:PATHS]]")
    process.add_options(parser)
    parser.add_argument("--json", type=Path, help="write every figure to this file")
    parser.add_argument("--pause", action="store_true", help="wait for a line on stdin to time")
    parser.add_argument("--inside", action="store_true", help="also time attnjit's denoiser alone")
    options = parser.parse_args()
    setups = {
        dataclasses.replace(row, inside=options.inside): process.Setup(
            row.model, options.device, options.small, row.path == "attnjit"
        )
        for rows in options.rows or map(parse_rows, models.MAIN_NAMES)
        for row in rows
    }
    workers = {setup: process.start() for setup in set(setups.values())}

    def submit(row: Row, effort: dict[str, int]) -> "concurrent.futures.Future[Figures]":
        return workers[setups[row]].submit(predict, setups[row], row, effort)

    def run(row: Row, effort: dict[str, int]) -> Figures:
        try:
            return submit(row, effort).result()
        except concurrent.futures.BrokenExecutor:
            return {"error": "its process died"}

    began = time.perf_counter()
    warm_ups = {row: submit(row, WARM_UP) for row in setups}
    concurrent.futures.wait(warm_ups.values())
    print(f"built and warmed up in {time.perf_counter() - began:.0f} s", flush=True)
    if options.pause:
        sys.stdin.readline()

    results: list[Figures] = []
    for row in setups:
        figures = _result(warm_ups[row])
        if "OutOfMemory" in figures.get("error", ""):  # the others have since freed theirs
            figures = run(row, WARM_UP)
        if "error" not in figures:
            figures = run(row, {}) | {"warm_up_seconds": figures["seconds"]}
        result = dataclasses.asdict(row) | figures
        print(describe(result, results), flush=True)
        results.append(result)
        if options.json:
            options.json.write_text(json.dumps(results, indent=1) + "\n")
    for device in {result["device"] for result in results if "device" in result}:
        print(f"measured on {device}")
    return int(any("error" in result for result in results))


if __name__ == "__main__":
    sys.exit(main())
