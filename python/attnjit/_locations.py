"""Where the package's binaries are, and where other wheels put the GPU compilers."""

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
