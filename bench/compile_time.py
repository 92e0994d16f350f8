"""Times the compile of one new length for gfx942 beside Triton's, and prewarm on 1 and 2 cores.

The call is bf16 triangle attention with 4 heads of 32. It needs no GPU, and two idle cores.
"""

import argparse
import dataclasses
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import static_counts

TARGET = "gfx942"
LENGTHS = [256, 384, 443, 590, 737, 889, 1024, 1311, 2048]


@dataclasses.dataclass
class Cost:
    wall: float
    cpu: float  # of this process and its children


def cost_of(work: Callable[..., object], *arguments: object) -> Cost:
    before, start = os.times(), time.perf_counter()
    work(*arguments)
    return Cost(time.perf_counter() - start, sum(os.times()[:4]) - sum(before[:4]))


def prewarm(program: str, cache: Path, lengths: list[int], cores: list[int]) -> tuple[Cost, int]:
    """Gives its cost, and the kernels that it compiled."""
    command = [program, "prewarm", "--arch", TARGET, "--heads", "4", "--head-dim", "32", "--json"]
    command += ["--cache-dir", str(cache), "--lengths", ",".join(map(str, lengths))]
    command = ["taskset", "-c", ",".join(map(str, cores)), *command, "-j", str(len(cores))]
    reports = []
    cost = cost_of(lambda: reports.append(json.loads(subprocess.check_output(command))))
    return cost, reports[0]["compiled"]


def compare_with_triton(program: str, folder: Path) -> None:
    os.environ["TRITON_CACHE_DIR"] = str(folder / "triton")
    core = [min(os.sched_getaffinity(0))]

    def triton(lengths: list[int]) -> None:
        for length in lengths:
            static_counts.triton_kernel(TARGET, length, contiguous_bias=False)

    # Neither side is charged for its first length.
    triton([76])
    prewarm(program, folder / "steady", [76], core)
    theirs = cost_of(triton, LENGTHS)
    ours, kernels = prewarm(program, folder / "steady", LENGTHS, core)
    print(f"{'seconds for one new length':40}{'wall':>7}{'CPU':>7}  CPU / Triton's")
    for label, cost, count in [
        ("Triton", theirs, len(LENGTHS)),
        ("attnjit, a kernel (a call needs one)", ours, kernels),
        ("attnjit, the kernels of all chunk sizes", ours, len(LENGTHS)),
    ]:
        ratio = cost.cpu / count / (theirs.cpu / len(LENGTHS))
        print(f"{label:40}{cost.wall / count:7.3f}{cost.cpu / count:7.3f}{ratio:6.2f}")


def compare_cores(program: str, folder: Path) -> None:
    cores = sorted(os.sched_getaffinity(0))
    lengths = list(range(300, 900, 25))
    one, two = (prewarm(program, folder / f"{n}", lengths, cores[:n])[0] for n in (1, 2))
    print(f"prewarm of {len(lengths)} lengths on 1 core: {one.wall:.2f} s (CPU {one.cpu:.2f})")
    print(f"  on 2 cores: {two.wall:.2f} s (CPU {two.cpu:.2f}), {one.wall / two.wall:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attnjit", default="attnjit", help="the program (default: from PATH)")
    program = parser.parse_args().attnjit
    print(f"load average at the start: {os.getloadavg()[0]:.1f}")
    os.environ.pop("ATTNJIT_BUNDLES", None)
    with tempfile.TemporaryDirectory() as folder:
        compare_with_triton(program, Path(folder))
        compare_cores(program, Path(folder))


if __name__ == "__main__":
    main()
