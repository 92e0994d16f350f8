"""Runs one command, and finds out what it took and what it left."""

import dataclasses
import json
import os
import shlex
import subprocess
import time
from pathlib import Path


@dataclasses.dataclass(frozen=True, order=True)
class Stage:
    start: float
    """In seconds since the command began, like `end`."""
    end: float
    name: str


@dataclasses.dataclass(frozen=True)
class Result:
    status: int
    seconds: float
    structures: int
    affinities: int
    stages: list[Stage]

    @property
    def start_up(self) -> float:
        """The seconds before the network began its first job."""
        return next((stage.start for stage in self.stages if stage.name == "network"), self.seconds)

    @property
    def network(self) -> float:
        return sum(stage.end - stage.start for stage in self.stages if stage.name == "network")


def run(words: list[str], variables: dict[str, str], folder: Path) -> Result:
    """The command writes into `folder`/out. Its output goes to `folder`/log.txt."""
    stages = folder / "stages.jsonl"
    stages.touch()
    variables = variables | {"BENCH_STAGES": str(stages)}
    with open(folder / "log.txt", "w") as log:
        settings = (f"{name}={shlex.quote(value)}" for name, value in variables.items())
        print("$", *settings, shlex.join(words), file=log, flush=True)
        start = time.monotonic()
        status = subprocess.call(words, env=os.environ | variables, stdout=log, stderr=log)
        seconds = time.monotonic() - start
    lines = map(json.loads, stages.read_text().splitlines())
    return Result(
        status,
        seconds,
        structures=len(list(folder.glob("out/**/*.cif"))),
        affinities=len(list(folder.glob("out/**/affinity_*.json"))),
        stages=sorted(Stage(begin - start, end - start, name) for begin, end, name in lines),
    )
