"""Starts the command-line program that the package carries."""

import os
import signal
import sys
from typing import NoReturn

from attnjit._locations import NATIVE, toolchain_path


def _execute(arguments: list[str]) -> NoReturn:
    # Kernels are keyed by the toolchain's version, so the program must find the one PyTorch uses.
    # The job of `run` would inherit the variable, and may have another PyTorch than ours.
    environment = dict(os.environ)
    if arguments[:1] != ["run"]:
        environment["ATTNJIT_TOOLCHAIN_PATH"] = toolchain_path()
    # Python ignores these signals, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(NATIVE / "bin" / "attnjit", ["attnjit", *arguments], environment)


def main() -> NoReturn:
    _execute(sys.argv[1:])


def prewarm_cache() -> NoReturn:
    _execute(["prewarm", *sys.argv[1:]])


if __name__ == "__main__":
    main()
