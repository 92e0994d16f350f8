"""The parts of a job that attnjit can take over, by the names that users see and type."""

import os
import re
from collections.abc import Iterable

# tools/run/parts.cpp checks --keep against the same names.
PARTS = (
    "attention",
    "atom attention",
    "triangle attention",
    "trimul",
    "transition",
    "pair block",
    "single block",
    "pair bias",
    "outer product mean",
    "pair-weighted averaging",
    "MSA block",
    "templates",
    "confidence",
    "diffusion",
    "graphs",  # attnjit uses none, so keeping them changes nothing
    "start-up",
)


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.lower())


def parse(names: str | Iterable[str]) -> frozenset[str]:
    """Reads names, or lists of them with commas. Case, spaces, `-` and `_` do not count."""
    known = {_plain(part): part for part in PARTS}
    typed = (names if isinstance(names, str) else ",".join(names)).split(",")
    for name in typed:
        if _plain(name) and _plain(name) not in known:
            raise ValueError(f"cannot keep {name.strip()!r}: the parts are {', '.join(PARTS)}")
    return frozenset(known[_plain(name)] for name in typed if _plain(name))


def kept_by_variable() -> frozenset[str]:
    """The parts that ATTNJIT_KEEP, and so `attnjit run --keep`, leaves to the model."""
    return parse(os.environ.get("ATTNJIT_KEEP", ""))
