"""Checks that attnjit.patch() leaves the results of OpenFold3, Boltz and Protenix as they are.

errors  With equal seeds, the trunk's outputs and one denoising step differ from a float32 run by
        at most 1.5 times what the model's default path does. "step" follows the path's own trunk,
        and "step alone" the float32 one.
jobs    Jobs of two lengths, and two jobs of one length, give in one process the bits that they give
        in a process each. A second round of them leaves no more memory in use than the first.
"""

import argparse
import concurrent.futures
import dataclasses
import gc
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import models
from models import process
from models.interface import PATHS

RATIO_BOUND = 1.5
FLOAT32_NOISE = 1e-5
MEMORY_SLACK = 2**20

Outputs = dict[str, Any]  # of arrays
Job = tuple[int, int]  # tokens and seed
Report = tuple[list[str], bool]  # lines, and whether the check passed


def _arrays(tensors: dict[str, torch.Tensor]) -> Outputs:
    return {name: tensor.float().cpu().numpy() for name, tensor in tensors.items()}


def _error(found: Any, expected: Any) -> float:
    expected = expected.astype(np.float64)
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def _worst(found: Outputs, expected: Outputs) -> float:
    return float(np.max([_error(found[name], expected[name]) for name in expected]))


def run_paths(setup: process.Setup, tokens: int, baseline: str) -> list[Outputs]:
    """The outputs of the float32 run, the baseline and attnjit."""
    import attnjit

    model = process.model(setup)
    features = model.features(tokens)
    trunks = []

    def run(path: str) -> Outputs:
        with model.path(path):
            trunks.append(trunk := model.predict(features, steps=2))
            steps = {"step": trunk, "step alone": trunks[0]}
            denoised = {name: model.denoise(features, given) for name, given in steps.items()}
        return _arrays({"single": trunk.single, "pair": trunk.pair} | denoised)

    stock = [run("fp32"), run(baseline)]
    attnjit.configure(on_miss="block")
    with attnjit.patch():
        return [*stock, run("default")]


def run_jobs(setup: process.Setup, jobs: list[Job]) -> list[tuple[Outputs, int]]:
    """Each job's outputs, and the bytes in use on the GPU after it."""
    from attnjit import _ledger

    model = process.model(setup)
    # Protenix sums atoms in any order otherwise, which moves its results by 3% from run to run.
    torch.use_deterministic_algorithms(True, warn_only=True)
    results = []
    for tokens, seed in jobs:
        with model.path("default"):
            prediction = model.predict(model.features(tokens, seed), recycles=1, steps=12)
        outputs = _arrays(prediction.tensors())
        del prediction
        gc.collect()
        results.append((outputs, torch.cuda.memory_allocated()))
    if setup.device == "cuda" and _ledger.entries.kept:
        raise RuntimeError(f"the jobs ran without parts of the patch: {_ledger.entries.kept}")
    return results


def _alone(function: Callable[..., Any], *arguments: object) -> Any:
    with process.start() as worker:
        return worker.submit(function, *arguments).result()


def report_errors(reference: Outputs, baseline: Outputs, ours: Outputs) -> Report:
    lines, passed = [], True
    for name, expected in reference.items():
        theirs, found = _error(baseline[name], expected), _error(ours[name], expected)
        ratio = f"{found / theirs:.2f}" if theirs else "none"
        lines.append(f"{name}: stock {theirs:.2e}, attnjit {found:.2e}, ratio {ratio}")
        passed &= found <= max(RATIO_BOUND * theirs, FLOAT32_NOISE)
    return lines, passed


def report_jobs(jobs: list[Job], together: list[Any], *apart: list[Any]) -> Report:
    lines, passed = [], True
    for (tokens, seed), (outputs, used), alone in zip(2 * jobs, together, 2 * apart, strict=True):
        error = _worst(outputs, alone[0][0])
        lines.append(
            f"{tokens} tokens, seed {seed}: {error:.1e} from its separate run,"
            f" then {used / 2**20:.0f} MiB in use"
        )
        passed &= error == 0
    growth = together[-1][1] - together[len(jobs) - 1][1]
    return lines, passed and growth <= MEMORY_SLACK


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    checks = ("errors", "jobs")
    parser.add_argument("--models", nargs="+", choices=models.NAMES, default=models.MAIN_NAMES)
    parser.add_argument("--checks", nargs="+", choices=checks, default=checks)
    parser.add_argument("--tokens", type=int, default=150)
    parser.add_argument("--baseline", choices=PATHS, default="default")
    parser.add_argument("--processes", type=int, default=os.cpu_count(), help="that run at once")
    process.add_options(parser)
    options = parser.parse_args()
    jobs = [(options.tokens, 0), (options.tokens, 1), (options.tokens * 2 // 3 + 1, 2)]

    pool = concurrent.futures.ThreadPoolExecutor(options.processes)
    pending = {}
    for name in options.models:
        stock = process.Setup(name, options.device, options.small, patched=False)
        patched = dataclasses.replace(stock, patched=True)
        if "errors" in options.checks:
            run = pool.submit(_alone, run_paths, stock, options.tokens, options.baseline)
            pending[name, "errors"] = [run]
        if "jobs" in options.checks:
            lists = [2 * jobs, *([job] for job in jobs)]
            pending[name, "jobs"] = [pool.submit(_alone, run_jobs, patched, run) for run in lists]

    failed = False
    for (name, check), runs in pending.items():
        try:
            done = [run.result() for run in runs]
        except Exception:
            lines, passed = traceback.format_exc().splitlines(), False
        else:
            lines, passed = report_jobs(jobs, *done) if check == "jobs" else report_errors(*done[0])
        verdict = "passed" if passed else "FAILED"
        print(f"{name}, {check}: {verdict}", *lines, sep="\n    ", flush=True)
        failed |= not passed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
