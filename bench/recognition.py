"""Times what a job spends on deciding whether its layers may be replaced.

    PYTHONPATH=FORK:$PYTHONPATH recognition.py boltz2 --tokens 384,384,300,737 --cache FOLDER

FORK holds a fork of the model's package; `--as-fork` treats the installed release as one. Each
length is one job, all in this process. A second run on the same cache shows a new process's later
jobs. The same command on the release gives the baseline, since known source has checks too.

The GPU is idle as a probe or one of the model's own steps begins and ends, so those count in full.
The rest is the host's time, which a job loses only where the GPU has no work queued. That of "each
step" comes after the step's launches.
"""

import argparse
import collections
import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

import attnjit
import models
from attnjit import _ledger, _models
from attnjit.torch._patching import rollout, serve, step_check
from attnjit.torch._recognition import fingerprint, lengths, probes
from models import process


class Stopwatch:
    """Seconds and calls by purpose. A call inside another counts for the inner one alone."""

    def __init__(self, wait: Callable[[], None]) -> None:
        self.seconds: dict[str, float] = collections.defaultdict(float)
        self.calls: collections.Counter[str] = collections.Counter()
        self._wait, self._inner = wait, 0.0

    def around(self, owner: Any, name: str, purpose: str, uses_gpu: bool = False) -> Any:
        function = getattr(owner, name)
        wait = self._wait if uses_gpu else lambda: None

        def timed(*positional: Any, **named: Any) -> Any:
            entered, outer, self._inner = time.perf_counter(), self._inner, 0.0
            wait()  # for the job's own work, which is no one's here
            began = time.perf_counter()
            try:
                return function(*positional, **named)
            finally:
                wait()
                ended = time.perf_counter()
                self.seconds[purpose] += ended - began - self._inner
                self.calls[purpose] += 1
                self._inner = outer + ended - entered

        return mock.patch.object(owner, name, timed)


@contextlib.contextmanager
def measured(wait: Callable[[], None]) -> Iterator[Stopwatch]:
    watch = Stopwatch(wait)
    with (
        watch.around(serve, "_objection", "each call"),
        watch.around(rollout.Rollout, "of", "each call"),
        watch.around(rollout.Rollout, "_settings_have_changed", "each step"),
        watch.around(fingerprint.Fingerprint, "__init__", "fingerprints"),
        watch.around(lengths, "program_of", "traces"),
        watch.around(probes, "exactly", "probes", uses_gpu=True),
        watch.around(probes, "at_full_size", "probes", uses_gpu=True),
        watch.around(step_check, "_own_step", "own steps", uses_gpu=True),
    ):
        yield watch


def run_job(model: Any, tokens: int, **effort: int) -> str:
    wait = torch.cuda.synchronize if model.device.type == "cuda" else lambda: None
    features = model.features(tokens)
    _ledger.clear()
    with model.path("default"), measured(wait) as watch:
        began = time.perf_counter()
        model.predict(features, **effort)
        wait()
        seconds = time.perf_counter() - began
    parts = (f"{name} {own:.3f} ({watch.calls[name]})" for name, own in watch.seconds.items())
    kept = {part: list(reasons) for part, reasons in _ledger.entries.kept.items()}
    total = sum(watch.seconds.values())
    return f"{tokens} tokens: {total:.3f} s of {seconds:.2f}; {', '.join(parts)}; kept {kept}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", choices=models.NAMES)
    parser.add_argument("--tokens", default="384,384,300,737,800")
    parser.add_argument("--cache", help="attnjit's, which holds the verdicts")
    parser.add_argument("--as-fork", action="store_true")
    process.add_options(parser)
    given = parser.parse_args()
    if given.as_fork:
        mock.patch.object(_models.Model, "knows", lambda *_: False).start()
    model = process.model(process.Setup(given.model, given.device, given.small, patched=False))
    attnjit.configure(cache_dir=given.cache, on_miss="background")
    attnjit.patch(quiet=True)
    for tokens in given.tokens.split(","):
        print(run_job(model, int(tokens)), flush=True)


if __name__ == "__main__":
    main()
