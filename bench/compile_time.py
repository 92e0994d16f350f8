"""Times the compile of one new length for gfx942 beside Triton's, and prewarm on 1 and 2 cores.

The call is bf16 triangle attention with 4 heads of 32. It needs no GPU, and two idle cores.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import static_counts

TARGET = "gfx942"
LENGTHS = [256, 384, 443, 590, 737, 889, 1024, 1311, 2048]


def prewarm(program: str, cache: Path, lengths: list[int], cores: set[int]) -> tuple[float, str]:
    """Gives the seconds that it took, and its log."""
    command = [program, "prewarm", "--arch", TARGET, "--heads", "4", "--head-dim", "32", "--json"]
    command += ["--cache-dir", str(cache), "--lengths", ",".join(map(str, lengths))]
    result = subprocess.run(
        [*command, "-j", str(len(cores))],
        env={**os.environ, "ATTNJIT_LOG": "info", "ATTNJIT_BUNDLES": ""},
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
        capture_output=True,
        text=True,
        check=True,
    )
    return json.loads(result.stdout)["seconds"], result.stderr


def triton_seconds(length: int) -> float:
    start = time.perf_counter()
    static_counts.triton_kernel(TARGET, length, contiguous_bias=False)
    return time.perf_counter() - start


def compare_with_triton(program: str, folder: Path) -> None:
    os.environ["TRITON_CACHE_DIR"] = str(folder / "triton")
    cores = {min(os.sched_getaffinity(0))}
    # Neither side is charged for its first compile.
    triton_seconds(76)
    prewarm(program, folder / "steady", [76], cores)
    triton = statistics.median(map(triton_seconds, LENGTHS))
    seconds, log = prewarm(program, folder / "steady", LENGTHS, cores)
    times = re.findall(r"compiled \w+_shared_\w+ for \w+ in ([\d.]+) s", log)
    one = statistics.median(map(float, times))
    both = seconds / len(LENGTHS)
    print(f"Triton, one new length (median)          {triton:6.3f} s")
    print(f"attnjit, the kernel of one call (median) {one:6.3f} s  {one / triton:.2f} of Triton's")
    print(
        f"attnjit, prewarm of every chunk size     {both:6.3f} s  {both / triton:.2f} of Triton's"
    )


def compare_cores(program: str, folder: Path) -> None:
    cores = sorted(os.sched_getaffinity(0))[:2]
    lengths = list(range(300, 900, 25))
    seconds = [prewarm(program, folder / f"{n}", lengths, set(cores[:n]))[0] for n in (1, 2)]
    print(f"prewarm of {len(lengths)} lengths: {seconds[0]:.2f} s on 1 core, ", end="")
    print(f"{seconds[1]:.2f} s on {len(cores)}: {seconds[0] / seconds[1]:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--attnjit", default="attnjit", help="the program (default: from PATH)")
    program = parser.parse_args().attnjit
    print(f"load average at the start: {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as folder:
        compare_with_triton(program, Path(folder))
        compare_cores(program, Path(folder))


if __name__ == "__main__":
    main()
