"""Gives a model a process of its own, so that no other's patch, memory or crash reaches it."""

import argparse
import dataclasses
import functools
import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import TYPE_CHECKING

import models

if TYPE_CHECKING:
    from models.interface import Model


@dataclasses.dataclass(frozen=True)
class Setup:
    name: str
    device: str
    small: bool
    patched: bool


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--small", action="store_true", help="few blocks, recycles and steps")


def start() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


@functools.cache
def model(setup: Setup) -> "Model":
    """This process's model, built at the first call. A patch stays for the process's life."""
    built = models.load(setup.name, setup.device, small=setup.small)
    warnings.filterwarnings("ignore", "(?s).*autocast")
    if setup.patched:
        import attnjit

        attnjit.configure(on_miss="block")
        attnjit.patch()
    return built
