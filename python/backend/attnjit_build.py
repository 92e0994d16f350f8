"""The build backend: scikit-build-core, given the compiler and C++ libraries that ./dev uses.

They come from the checkout's .env if ./dev has made it, else from a temporary conda environment.
With no micromamba, mamba, conda or pixi on PATH, or with ATTNJIT_BUILD_WITH=system, the system's
packages are used.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from scikit_build_core import build
from scikit_build_core.build import (
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

Settings = dict[str, str | list[str]]

_ROOT = Path(__file__).resolve().parents[2]
_NO_TOOL = 77


def _environment(scratch: Path) -> Path | None:
    choice = os.environ.get("ATTNJIT_BUILD_WITH", "conda")
    if choice not in ("conda", "system"):
        raise SystemExit(f"ATTNJIT_BUILD_WITH is {choice!r}; it must be 'conda' or 'system'")
    if choice == "system":
        return None
    wanted = (_ROOT / "environment.yml").read_text()
    stamp = _ROOT / ".env" / "environment.yml"
    if stamp.exists() and stamp.read_text() == wanted:
        return stamp.parent.resolve()
    # What the file lists from the GPU compilers on is not needed to build.
    subset, prefix = scratch / "environment.yml", scratch / "env"
    subset.write_text(re.split(r"(?m)^ *# GPU compilers", wanted)[0])
    created = subprocess.run(["bash", _ROOT / "cmake" / "create-environment", subset, prefix])
    if created.returncode == _NO_TOOL:
        print("attnjit: building with system packages", file=sys.stderr)
        return None
    if created.returncode != 0:
        raise SystemExit(
            "attnjit: cannot create the build's environment, for the reason above. To build with"
            " the system's packages instead, set ATTNJIT_BUILD_WITH=system"
        )
    return prefix.resolve()


def _cmake_settings(prefix: Path) -> Settings:
    """The dev preset's tools and flags, so that ccache can reuse what ./dev compiled."""
    presets = json.loads((_ROOT / "CMakePresets.json").read_text())["configurePresets"]
    variables = next(preset for preset in presets if preset["name"] == "dev")["cacheVariables"]
    return {
        f"cmake.define.{name}": value.replace("$env{ATTNJIT_DEV_PREFIX}", str(prefix))
        for name, value in variables.items()
        if name.startswith(("CMAKE_C_", "CMAKE_CXX_", "CMAKE_PREFIX_"))
    }


@contextmanager
def _build_tools(config_settings: Settings | None) -> Iterator[Settings]:
    """Provides the tools for as long as the block runs, and yields the settings that name them."""
    with tempfile.TemporaryDirectory(prefix="attnjit-build-") as folder:
        # A build folder that stays would remember the tools of an environment that is gone.
        settings: Settings = {"cmake.args": "--fresh"}
        if prefix := _environment(Path(folder)):
            os.environ["PATH"] = os.pathsep.join([str(prefix / "bin"), *os.get_exec_path()])
            os.environ["CCACHE_BASEDIR"] = str(_ROOT)
            settings |= _cmake_settings(prefix)
        yield settings | (config_settings or {})


def build_wheel(
    wheel_directory: str,
    config_settings: Settings | None = None,
    metadata_directory: str | None = None,
) -> str:
    with _build_tools(config_settings) as settings:
        return build.build_wheel(wheel_directory, settings, metadata_directory)


def build_editable(
    wheel_directory: str,
    config_settings: Settings | None = None,
    metadata_directory: str | None = None,
) -> str:
    with _build_tools(config_settings) as settings:
        return build.build_editable(wheel_directory, settings, metadata_directory)
