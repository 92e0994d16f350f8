"""Runs a program of the build on one of Debian's ROCm releases or, given none, the checks on all.

The exit status is 77 if the packages cannot be had.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from debian_rocm import RELEASES, ROOT, Rocm, Unavailable

SKIPPED = 77


def run_checks() -> int:
    for release in RELEASES:
        Rocm.get(release)
    checks = sorted(Path(__file__).parent.glob("check_*.py"))
    return subprocess.call([sys.executable, "-Bm", "pytest", "-p", "no:cacheprovider", *checks])


def run_program(rocm: Rocm, program: Path, arguments: list[str]) -> int:
    with tempfile.TemporaryDirectory() as folder:
        script = rocm.wrap(program.absolute(), ROOT / "build/bin/attnjit-worker", Path(folder))
        environment = {**os.environ, "ATTNJIT_ROCM_PATH": str(rocm.prefix)}
        return subprocess.call([script, *arguments], env=environment)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev rocm", description=__doc__)
    parser.add_argument("release", choices=RELEASES)
    parser.add_argument("program", type=Path, help="such as build/bin/attnjit")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    try:
        if len(sys.argv) == 1:
            return run_checks()
        options = parser.parse_args()
        if not options.program.is_file():
            parser.error(f"there is no program {options.program}")
        return run_program(Rocm.get(options.release), options.program, options.arguments)
    except Unavailable as error:
        print(f"SKIPPED: Debian's ROCm packages cannot be had: {error}", file=sys.stderr)
        return SKIPPED


if __name__ == "__main__":
    sys.exit(main())
