"""What the patches have done in this process: which calls ran on attnjit, and which did not."""

import collections
import contextlib
import dataclasses
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

ASKED = "as asked"  # the reason for a part that the user has named


@dataclasses.dataclass(frozen=True)
class Check:
    """One call beside the model's own. `error` is relative, and passes up to `bound`."""

    part: str
    call: str
    """Tells it from the part's other checks."""
    error: float
    bound: float
    seconds: float
    stock_seconds: float


@dataclasses.dataclass(frozen=True)
class Race:
    """The times that decided whether a replacement stays."""

    part: str
    call: str
    seconds: float
    stock_seconds: float
    rival: str
    """What `stock_seconds` is the time of."""


@dataclasses.dataclass
class Entries:
    replaced: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    """Each part's calls."""
    kept: dict[str, dict[str, int]] = dataclasses.field(default_factory=dict)
    """Each part's calls by their reason. Calls that attnjit never sees count as 0."""
    checks: list[Check] = dataclasses.field(default_factory=list)
    races: list[Race] = dataclasses.field(default_factory=list)
    versions: dict[str, str] = dataclasses.field(default_factory=dict)
    gpus: list[str] = dataclasses.field(default_factory=list)
    start_up_seconds: float = 0.0
    """The process's age at the first call of a model's network."""
    network_seconds: float = 0.0
    strict_failure: str = ""
    warned_of: set[str] = dataclasses.field(default_factory=set)


class StrictFailure(SystemExit):
    """Ends a job under --strict. The models catch an `Exception`, and go on to their next job."""


entries = Entries()
on_news: list[Callable[[], None]] = []  # called for what must not be lost with the process


def clear() -> None:
    global entries
    entries = Entries()


os.register_at_fork(after_in_child=clear)


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "") not in ("", "0")


def _announce() -> None:
    for listener in on_news:
        listener()


def keep(part: str, reason: str, calls: int = 1) -> None:
    """Counts calls that the model's own code serves. Under --strict, the first ends the job."""
    reasons = entries.kept.setdefault(part, {})
    reasons[reason] = reasons.get(reason, 0) + calls
    if reason != ASKED and is_set("ATTNJIT_STRICT"):
        entries.strict_failure = f"--strict: attnjit has to keep the model's own {part}: {reason}"
        _announce()
        raise StrictFailure(1 if on_news else entries.strict_failure)


def _age_of_process() -> float:
    fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    born = int(fields[19]) / os.sysconf("SC_CLK_TCK")
    return time.clock_gettime(time.CLOCK_BOOTTIME) - born


@contextlib.contextmanager
def timing_network() -> Iterator[None]:
    """Around a call of a model's whole network. Start-up ends at the first."""
    began = time.perf_counter()
    entries.start_up_seconds = entries.start_up_seconds or _age_of_process()
    try:
        yield
    finally:
        entries.network_seconds += time.perf_counter() - began


def add_check(check: Check) -> None:
    entries.checks.append(check)
    _announce()


def warn_once(topic: str, message: str) -> None:
    if topic not in entries.warned_of:
        entries.warned_of.add(topic)
        if sys.stderr and os.environ.get("ATTNJIT_LOG") != "off":
            print(f"warning: {message}", file=sys.stderr, flush=True)
