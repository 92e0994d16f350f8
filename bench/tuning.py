"""Measures tuning inside jobs: what it reaches from slow tiles, and what it costs from good ones.

A job is a process that runs passes of a trunk's pair layers, 48 blocks each, with no pause. That is
a hard case, since a real job has other phases in which candidates can compile. Its time runs from
its first call to its last result. All processes are started at once, and each waits for its turn.

`--prepare` compiles what `tune` needs, and may share the GPU. The rest needs it alone.
"""

import argparse
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

BLOCKS = 48
CHANNELS = 128
CALLS = "triangle-attention,trimul,transition"
JOBS = 5


def make_block(tokens: int, calls: Sequence[str]) -> tuple[Any, Callable[[], None]]:
    """The pair tensor, and a function that updates it in place."""
    import torch

    from attnjit.torch import transition, triangle_attention_layer, trimul

    torch.manual_seed(0)

    def weights(norms: Sequence[str], **shapes: tuple[int, int]) -> dict[str, Any]:
        made = {f"{n}_weight": torch.randn(s) * s[1] ** -0.5 for n, s in shapes.items()}
        for norm in norms:
            made |= {f"{norm}_weight": torch.ones(CHANNELS), f"{norm}_bias": torch.zeros(CHANNELS)}
        return {n: w.cuda() for n, w in made.items()} | {"residual": True, "inplace": True}

    square, wide = (CHANNELS, CHANNELS), (4 * CHANNELS, CHANNELS)
    both = {"gate": square, "out": square}
    product = weights(
        ("norm", "out_norm"), a=square, a_gate=square, b=square, b_gate=square, **both
    )
    attention = weights(("norm",), q=square, k=square, v=square, bias=(4, CHANNELS), **both)
    feed_forward = weights(("norm",), a=wide, b=wide, out=(CHANNELS, 4 * CHANNELS))
    z = torch.randn(tokens, tokens, CHANNELS, device="cuda").bfloat16()
    real = torch.arange(tokens, device="cuda") < tokens - 20
    mask = (real[:, None] & real).bfloat16()
    torch.bmm(z[:1], z[:1].mT)  # starts the BLAS

    def block() -> None:
        if "trimul" in calls:
            for second in False, True:
                trimul(z, mask, **product, incoming=second)
        if "triangle-attention" in calls:
            for second in False, True:
                triangle_attention_layer(z, mask, **attention, ending=second)
        if "transition" in calls:
            transition(z, mask, **feed_forward)

    return z, block


def be_a_job(tokens: int, calls: Sequence[str], passes: int) -> None:
    import torch

    import attnjit

    z, block = make_block(tokens, calls)
    start, results, ends = z.clone(), [], []
    torch.cuda.synchronize()
    print("ready", flush=True)
    if not sys.stdin.readline():
        return
    began = time.perf_counter()
    for _ in range(passes):
        z.copy_(start)
        for _ in range(BLOCKS):
            block()
        results.append(z.view(torch.int32).sum(dim=(1, 2)))
        torch.cuda.synchronize()
        ends.append(time.perf_counter() - began)
    counters = attnjit.counters()
    report = {
        "seconds": ends[-1],
        "last_pass_ms": 1e3 * (ends[-1] - ends[-2]),
        "bits": sorted({hashlib.sha256(r.cpu().numpy()).hexdigest()[:12] for r in results}),
        "finite": bool(z.isfinite().all()),
        "timed_launches": counters.timed_launches,
        "tiles_improved": counters.tiles_improved,
        "kernels_tuning": counters.kernels_tuning,
        "compiles": counters.compiles,
    }
    print(json.dumps(report), flush=True)


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.folder: Path = options.folder.resolve()
        self.remote = self.folder / "remote"
        self.jobs: dict[str, subprocess.Popen[str]] = {}
        self.reports: dict[str, Any] = {}

    def cli(self, cache: str, *words: object) -> Any:
        command = ["attnjit", *map(str, words), "--cache-dir", str(self.folder / cache), "--json"]
        return json.loads(subprocess.check_output(command))

    def tune(self, cache: str, calls: str, *words: object) -> Any:
        return self.cli(cache, "tune", "--calls", calls, "--lengths", self.options.tokens, *words)

    def copy_cache(self, source: str, name: str) -> None:
        shutil.rmtree(self.folder / name, ignore_errors=True)
        shutil.copytree(self.folder / source, self.folder / name)

    def start(self, name: str, cache: str, passes: int, shares: bool = False, **env: str) -> None:
        command = [sys.executable, __file__, str(self.folder), "--job", f"--passes={passes}"]
        command += f"--tokens={self.options.tokens}", f"--calls={self.options.calls}"
        if shares:
            command = ["attnjit", "run", "--remote", str(self.remote), "--", *command]
        env = {f"ATTNJIT_{variable}": value for variable, value in env.items()}
        with (self.folder / f"{name}.log").open("w") as log:
            self.jobs[name] = subprocess.Popen(
                command,
                env={**os.environ, "ATTNJIT_CACHE_DIR": str(self.folder / cache), **env},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def await_all_ready(self) -> None:
        for name, job in self.jobs.items():
            if job.stdout is None or job.stdout.readline() != "ready\n":
                raise RuntimeError(f"a job did not start; see {self.folder / name}.log")

    def run(self, name: str) -> Any:
        job = self.jobs.pop(name)
        output = job.communicate("go\n")[0]
        if job.returncode != 0:
            raise RuntimeError(f"a job failed; see {self.folder / name}.log")
        print(f"{name:<14}{output.strip()}", flush=True)
        self.reports[name] = json.loads(output)
        return self.reports[name]

    def prepare(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self.start("prepare", "built-in", 2, TUNE="0", ON_MISS="block")
        self.await_all_ready()
        self.run("prepare")
        self.copy_cache("built-in", "compiled")
        self.tune("compiled", self.options.calls, "--dry-run", "--milliseconds=5")

    def store_slow_tiles(self, results: list[Any]) -> None:
        """Each kernel starts from its slowest candidate, with only four waves if that fits."""

        def store(result: Any) -> None:
            timed = [c for c in result["candidates"] if "milliseconds" in c]
            times = {
                c["tile"]: c["milliseconds"]
                for c in timed
                if c["scratch_bytes"] <= timed[0]["scratch_bytes"]
            }
            slowest = max(times, key=times.__getitem__)
            tiles = re.sub(r"^w\d+", "w4", slowest) + "," + slowest
            print(
                f"{result['call']} {result['kernel']}: built-in {timed[0]['milliseconds']:.3f} ms, "
                f"best {result['best']} {times[result['best']]:.3f} ms; starting from {tiles}\n",
                end="",
            )
            only = "--kernels", result["kernel"]
            self.tune("jobs", result["call"], *only, "--start-from", tiles, "--seconds=0")

        with ThreadPoolExecutor() as pool:
            list(pool.map(store, results))

    def measure(self) -> bool:
        passes = self.options.passes
        for name in "remote", "jobs", "second":
            shutil.rmtree(self.folder / name, ignore_errors=True)
        self.copy_cache("compiled", "tuned")
        for cache in "on", "off":
            self.copy_cache("built-in", cache)
        self.start("tune's result", "tuned", 4, TUNE="0")
        self.start("slow tiles", "jobs", 2, TUNE="0", ON_MISS="block")
        for number in range(1, JOBS + 1):
            self.start(f"job {number}", "jobs", passes, shares=True)
        self.start("second node", "second", 4, ON_MISS="never")
        for number in 1, 2:
            self.start(f"off {number}", "off", passes, TUNE="0")
            self.start(f"on {number}", "on", passes)
        self.await_all_ready()

        seconds = {name: self.run(name)["seconds"] for name in ("off 1", "on 1", "on 2", "off 2")}
        tuned = self.tune("tuned", self.options.calls, "--milliseconds=20")
        print(f"tune took {tuned['seconds']:.1f} s")
        (self.folder / "tune.json").write_text(json.dumps(tuned))
        self.store_slow_tiles(tuned["results"])
        slow = self.run("slow tiles")["last_pass_ms"]
        for number in range(1, JOBS + 1):
            self.run(f"job {number}")
        self.cli("second", "bundle", "pull", "--all", self.remote)
        reached = self.run("second node")["last_pass_ms"]
        best = self.run("tune's result")["last_pass_ms"]
        cost = max(seconds["on 1"], seconds["on 2"]) / ((seconds["off 1"] + seconds["off 2"]) / 2)
        bits = {word for report in self.reports.values() for word in report["bits"]}
        finite = all(report["finite"] for report in self.reports.values())

        findings = {
            f"the slow tiles take {slow / best:.3f} of tune's time": slow >= 1.25 * best,
            f"after {JOBS} jobs, a node that pulls takes {reached / best:.3f}": reached
            <= 1.03 * best,
            f"from the built-in tiles, tuning makes a job take {cost:.3f}": cost <= 1.02,
            f"all passes of all jobs give {len(bits)} result": len(bits) == 1 and finite,
        }
        for finding, holds in findings.items():
            print("ok  " if holds else "FAIL", finding)
        return all(findings.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for caches and logs")
    parser.add_argument("--tokens", type=int, default=384)
    parser.add_argument("--calls", default=CALLS, help="a block's layers: %(default)s")
    parser.add_argument("--passes", type=int, default=60, help="a prediction has 4 to 10")
    parser.add_argument("--prepare", action="store_true")
    parser.add_argument("--job", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    calls = options.calls.split(",")
    if unknown := set(calls) - set(CALLS.split(",")):
        parser.error(f"unknown call {unknown.pop()!r}")
    if options.job:
        return be_a_job(options.tokens, calls, options.passes)
    bench = Bench(options)
    if options.prepare or not (bench.folder / "compiled").exists():
        bench.prepare()
    if not options.prepare:
        sys.exit(0 if bench.measure() else 1)


if __name__ == "__main__":
    main()
