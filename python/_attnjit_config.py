"""Prints where this package holds the C library, for building a program against it."""

import argparse
from pathlib import Path


def main() -> None:
    prefix = Path(__file__).absolute().parent / "attnjit" / "_native"
    parser = argparse.ArgumentParser(prog="attnjit-config", description=__doc__)
    choice = parser.add_mutually_exclusive_group(required=True)
    for option, folder, purpose in (
        ("--prefix", prefix, "the folder of include/ and lib/, for CMAKE_PREFIX_PATH"),
        ("--pkgconfigdir", prefix / "lib" / "pkgconfig", "the folder for PKG_CONFIG_PATH"),
    ):
        choice.add_argument(option, dest="folder", action="store_const", const=folder, help=purpose)
    print(parser.parse_args().folder)
