"""Times `prewarm -j 1` of new lengths for gfx942 beside Triton, and prewarm on 1 and 2 cores.

The call is bf16 triangle attention with 4 heads of 32. It needs no GPU, and two idle cores.
attnjit's time has its program's and its worker's start, and all kernels of a length. Triton's has
one kernel, in a process that has compiled before.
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
LENGTHS = [256, 297, 353, 384, 443, 505]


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
    if compiled != len(lengths):
        raise SystemExit(f"{len(lengths)} lengths took {compiled} kernels")
    return cost


def runtime_of(program: str) -> str:
    report = subprocess.run([program, "doctor", "--json"], stdout=subprocess.PIPE).stdout
    return str(json.loads(report)["rocm"]["version"])


def compare_with_triton(programs: list[str], rounds: int) -> None:
    triton([76])
    samples = [
        [triton(shifted(turn)), *(exact_kernels(program, shifted(turn)) for program in programs)]
        for turn in range(rounds)
    ]
    names = ["Triton, once running", *(f"attnjit, {runtime_of(p)}" for p in programs)]
    print(f"Seconds for each of {len(LENGTHS)} new lengths, and the CPU time over Triton's")
    print(f"{'':26}{'wall':>7}{'CPU':>7}{'ratio':>7}  in single rounds")
    theirs = [sample[0].cpu for sample in samples]
    for name, costs in zip(names, zip(*samples, strict=True), strict=True):
        wall, cpu = min(cost.wall for cost in costs), min(cost.cpu for cost in costs)
        ratios = [cost.cpu / other for cost, other in zip(costs, theirs, strict=True)]
        print(
            f"{name:26}{wall / len(LENGTHS):7.3f}{cpu / len(LENGTHS):7.3f}"
            f"{cpu / min(theirs):7.2f}  {min(ratios):.2f} to {max(ratios):.2f}"
        )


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
    parser.add_argument(
        "--attnjit",
        nargs="+",
        default=["attnjit"],
        help="one program for each ROCm (default: from PATH)",
    )
    parser.add_argument("--rounds", type=int, default=7, help="of which the fastest counts")
    options = parser.parse_args()
    print(f"load average at the start: {os.getloadavg()[0]:.1f}")
    os.environ.pop("ATTNJIT_BUNDLES", None)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRITON_CACHE_DIR"] = folder
        compare_with_triton(options.attnjit, options.rounds)
    compare_cores(options.attnjit[0], options.rounds)


if __name__ == "__main__":
    main()
