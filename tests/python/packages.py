"""Installs packages that cannot share an environment, each in a folder of its own."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(os.environ.get("ATTNJIT_TEST_PACKAGES") or Path(sys.prefix).parent / "packages")


def folder(*requirements):
    """Has those packages, without their dependencies."""
    place = ROOT / requirements[0].replace("==", "-")
    if not place.exists():
        ROOT.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=ROOT) as work:
            pip = sys.executable, "-m", "pip", "install", "--quiet", "--root-user-action=ignore"
            options = "--no-deps", "--no-compile", "--ignore-requires-python"
            subprocess.run([*pip, *options, f"--target={work}/new", *requirements], check=True)
            try:
                Path(work, "new").rename(place)
            except OSError:
                if not place.exists():  # else another suite was first
                    raise
    return place
