"""Tells a model's source files apart by their text."""

import hashlib
from pathlib import Path


def is_one_of(path: Path, digests: str) -> bool:
    """`digests` has the first 12 digits of each known version's SHA-256, with spaces between."""
    return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest()[:12] in digests.split()
