"""Where the package's binaries are, and where other wheels put the GPU compilers."""

import os
import sys
from pathlib import Path

NATIVE = Path(__file__).parent / "_native"

_WHEEL_LIBRARIES = (
    "torch/lib/libhiprtc.so*",
    "_rocm_sdk_core/lib/libhiprtc.so*",
    "nvidia/cu[0-9]*/lib/libnvrtc.so*",
    "nvidia/cuda_nvrtc/lib/libnvrtc.so*",
)


def toolchain_folders() -> list[str]:
    """The folders in which installed wheels hold hiprtc or NVRTC. Imports none of them."""
    found = (
        str(library.parent.absolute())
        for entry in sys.path
        if entry
        for pattern in _WHEEL_LIBRARIES
        for library in sorted(Path(entry).glob(pattern), reverse=True)
    )
    return list(dict.fromkeys(found))


def toolchain_path() -> str:
    """The value of ATTNJIT_TOOLCHAIN_PATH that leads the program to those wheels."""
    folders = [os.environ.get("ATTNJIT_TOOLCHAIN_PATH", ""), *toolchain_folders()]
    return ":".join(filter(None, folders))


def toolchain_variables() -> dict[str, str]:
    """The variables that lead the program to the toolchain that this process will use."""
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    files = {Path(line[line.index("/") :]) for line in maps.split("\n") if "/lib" in line}
    loaded = {file.name.partition(".so")[0]: str(file.parent) for file in files}
    # The order is that of find_toolchain(), in jit/toolchain.cpp.
    rocm, cuda = (os.environ.get(f"ATTNJIT_{name}_PATH", "") for name in ("ROCM", "CUDA"))
    return {
        "ATTNJIT_ROCM_PATH": loaded.get("libamdhip64", rocm),
        "ATTNJIT_CUDA_PATH": cuda or loaded.get("libnvrtc", ""),
        "ATTNJIT_TOOLCHAIN_PATH": toolchain_path(),
    }


def cache_variables() -> dict[str, str]:
    """Those that lead it to this process's cache, which a wrapper script may have moved."""

    def anchored(path: str) -> str:
        return path and os.path.abspath(os.path.expanduser(path))

    return {
        **{name: os.environ.get(name, "") for name in ("XDG_CACHE_HOME", "HOME", "TMPDIR")},
        "ATTNJIT_CACHE_DIR": anchored(os.environ.get("ATTNJIT_CACHE_DIR", "")),
        "ATTNJIT_BUNDLES": ":".join(
            map(anchored, os.environ.get("ATTNJIT_BUNDLES", "").split(":"))
        ),
    }
