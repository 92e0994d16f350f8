"""Times the compile of one new length for gfx942 beside Triton's, and prewarm on 1 and 2 cores.

The call is bf16 triangle attention with 4 heads of 32. It needs no GPU, and two idle cores.
A shared host's speed drifts, so the sides take turns and each one's fastest round counts.
"""

import argparse
import dataclasses
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable

import static_counts

TARGET = "gfx942"
LENGTHS = [256, 297, 353, 384, 443, 505, 512, 590, 611]
KERNELS = 2  # of a length: one for calls of many rows, and one for few


@dataclasses.dataclass(order=True)
class Cost:
    wall: float
    cpu: float  # of this process and its children


def cost_of(work: Callable[[], object]) -> Cost:
    before, start = os.times(), time.perf_counter()
    work()
    return Cost(time.perf_counter() - start, sum(os.times()[:4]) - sum(before[:4]))


def shifted(turn: int) -> list[int]:
    """Other lengths, which divide into tiles as LENGTHS do."""
    return [length + 384 * turn for length in LENGTHS]


def triton(lengths: list[int]) -> Cost:
    return cost_of(
        lambda: [static_counts.triton_kernel(TARGET, n, contiguous_bias=False) for n in lengths]
    )


def prewarm(program: str, lengths: list[int], cores: int, cache: str) -> tuple[Cost, int]:
    """Gives its cost, and the kernels that it compiled."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    command = ["taskset", "-c", ",".join(map(str, allowed)), program, "prewarm", "--json"]
    command += ["--arch", TARGET, "--heads", "4", "--head-dim", "32", "--cache-dir", cache]
    command += ["-j", str(cores), "--lengths", ",".join(map(str, lengths))]
    reports = []
    cost = cost_of(lambda: reports.append(json.loads(subprocess.check_output(command))))
    return cost, reports[0]["compiled"]


def exact_kernels(program: str, lengths: list[int]) -> Cost:
    """The cost in a new worker, when the generic kernels are cached."""
    with tempfile.TemporaryDirectory() as cache:
        prewarm(program, [76], 1, cache)
        cost, compiled = prewarm(program, lengths, 1, cache)
    if compiled != KERNELS * len(lengths):
        raise SystemExit(f"{len(lengths)} lengths took {compiled} kernels")
    return cost


def compare_with_triton(program: str, rounds: int) -> None:
    triton([76])
    longer = [n for turn in range(3) for n in shifted(turn)]
    samples = [
        (triton(shifted(turn)), exact_kernels(program, LENGTHS), exact_kernels(program, longer))
        for turn in range(rounds)
    ]
    theirs, few, many = (min(costs).cpu for costs in zip(*samples, strict=True))
    theirs /= len(LENGTHS)
    print(f"CPU seconds for one new length; Triton, once running, takes {theirs:.3f}")
    for label, seconds in [
        ("attnjit, once running", (many - few) / (len(longer) - len(LENGTHS))),
        (f"attnjit, over a new worker's first {len(LENGTHS)}", few / len(LENGTHS)),
    ]:
        print(f"  {label}")
        for part, share in [("the kernel of one call", KERNELS), ("all chunk sizes", 1)]:
            print(f"    {part:24}{seconds / share:7.3f}{seconds / share / theirs:6.2f} of Triton's")


def compare_cores(program: str, rounds: int) -> None:
    lengths = list(range(300, 900, 25))

    def from_empty(cores: int) -> Cost:
        with tempfile.TemporaryDirectory() as cache:
            return prewarm(program, lengths, cores, cache)[0]

    samples = [(from_empty(1), from_empty(2)) for _ in range(rounds)]
    one, two = (min(costs) for costs in zip(*samples, strict=True))
    print(f"prewarm of {len(lengths)} lengths on 1 core: {one.wall:.2f} s (CPU {one.cpu:.2f})")
    print(f"  on 2 cores: {two.wall:.2f} s (CPU {two.cpu:.2f}), {one.wall / two.wall:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attnjit", default="attnjit", help="the program (default: from PATH)")
    parser.add_argument("--rounds", type=int, default=7, help="of which the fastest counts")
    options = parser.parse_args()
    print(f"load average at the start: {os.getloadavg()[0]:.1f}")
    os.environ.pop("ATTNJIT_BUNDLES", None)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRITON_CACHE_DIR"] = folder
        compare_with_triton(options.attnjit, options.rounds)
    compare_cores(options.attnjit, options.rounds)


if __name__ == "__main__":
    main()
