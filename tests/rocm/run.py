"""Runs a program of the build on one of Debian's ROCm releases or, given none, the checks on all.

The exit status is 77 if the packages cannot be had.
"""

import argparse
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


def run_program(options: argparse.Namespace) -> int:
    rocm = Rocm.get(options.release)
    binaries = options.program.absolute(), ROOT / "build/bin/attnjit-worker"
    if options.script:
        print(rocm.wrap(*binaries, options.script.absolute()))
        return 0
    with tempfile.TemporaryDirectory() as folder:
        return subprocess.call([rocm.wrap(*binaries, Path(folder)), *options.arguments])


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev rocm", description=__doc__)
    parser.add_argument(
        "--script", type=Path, metavar="FOLDER", help="only write a script that would"
    )
    parser.add_argument("release", choices=RELEASES)
    parser.add_argument("program", type=Path, help="such as build/bin/attnjit")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    try:
        if len(sys.argv) == 1:
            return run_checks()
        options = parser.parse_args()
        if not options.program.is_file():
            parser.error(f"there is no program {options.program}")
        return run_program(options)
    except Unavailable as error:
        print(f"SKIPPED: Debian's ROCm packages cannot be had: {error}", file=sys.stderr)
        return SKIPPED


if __name__ == "__main__":
    sys.exit(main())
