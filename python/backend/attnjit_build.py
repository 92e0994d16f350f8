"""The build backend: scikit-build-core, given the compiler and C++ libraries that ./dev uses.

They come from the checkout's .env if ./dev has made it, else from a temporary conda environment.
With no conda tool on PATH, or with ATTNJIT_BUILD_WITH=system, the system's packages are used.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scikit_build_core import build
from scikit_build_core.build import (
    build_sdist,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]

Settings = dict[str, str | list[str]]

_ROOT = Path(__file__).resolve().parents[2]
_CARRIED = (
    "cli11",
    "dlpack",
    "fmt",
    "libzlib",
    "mbedtls",
    "nlohmann_json",
    "pugixml",
    "rapidjson",
    "xxhash",
    "yaml-cpp",
    "zstd",
)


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
    tool = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if tool is None:
        print("attnjit: no conda tool is on PATH; building with system packages", file=sys.stderr)
        return None
    # What the file lists from the GPU compilers on is not needed to build.
    subset, prefix = scratch / "environment.yml", scratch / "env"
    subset.write_text(re.split(r"(?m)^ *# GPU compilers", wanted)[0])
    subprocess.run([tool, "env", "create", "--yes", "-p", prefix, "-f", subset], check=True)
    return prefix


def _collect_licences(prefix: Path, folder: Path) -> None:
    """Copies the licences of the libraries that the wheel carries out of conda's folders."""
    for licences in (prefix / "share" / "licenses").glob("*"):
        if licences.name in ("libstdc++", "gcc-libs", "libgcc"):
            shutil.copytree(licences, folder / licences.name)
    for record in (prefix / "conda-meta").glob("*.json"):
        name = record.name.rsplit("-", 2)[0]
        if name in _CARRIED:
            unpacked = json.loads(record.read_text()).get("extracted_package_dir")
            if unpacked and (licences := Path(unpacked, "info", "licenses")).is_dir():
                shutil.copytree(licences, folder / name)


def _cmake_settings(prefix: Path) -> Settings:
    """The dev preset's tools and flags, so that ccache can reuse what ./dev compiled."""
    presets = json.loads((_ROOT / "CMakePresets.json").read_text())["configurePresets"]
    variables = next(preset for preset in presets if preset["name"] == "dev")["cacheVariables"]
    return {
        f"cmake.define.{name}": value.replace("$env{ATTNJIT_DEV_PREFIX}", str(prefix))
        for name, value in variables.items()
        if name.startswith(("CMAKE_C_", "CMAKE_CXX_", "CMAKE_PREFIX_"))
    }


def build_wheel(
    wheel_directory: str,
    config_settings: Settings | None = None,
    metadata_directory: str | None = None,
) -> str:
    with tempfile.TemporaryDirectory(prefix="attnjit-build-") as folder:
        settings: Settings = {}
        if prefix := _environment(Path(folder)):
            os.environ["PATH"] = os.pathsep.join([str(prefix / "bin"), *os.get_exec_path()])
            os.environ["CCACHE_BASEDIR"] = str(_ROOT)
            licences = Path(folder, "licenses")
            _collect_licences(prefix, licences)
            settings = _cmake_settings(prefix)
            settings["cmake.define.ATTNJIT_WHEEL_LICENSES"] = str(licences)
        settings |= config_settings or {}
        return build.build_wheel(wheel_directory, settings, metadata_directory)
