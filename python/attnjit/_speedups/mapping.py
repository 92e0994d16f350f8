"""Maps a checkpoint into memory, where Boltz and OpenFold3 would read it into 2 GB of new pages.

Only for their commands, which copy its tensors into the network and then let go of them.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

# On a network's file systems, page faults can be far slower than reading.
_LOCAL_FILE_SYSTEMS = ("btrfs", "ext4", "overlay", "tmpfs", "xfs")


def _is_local(path: Path, mounts: str) -> bool:
    fields = [line.split() for line in mounts.splitlines()]
    # The table has a space as \040. Of two mounts on one folder, the later one counts.
    kinds = {Path(folder.replace(r"\040", " ")): kind for _, folder, kind, *_ in fields}
    mount = next(folder for folder in (path, *path.parents) if folder in kinds)
    return kinds[mount] in _LOCAL_FILE_SYSTEMS


def _read_ahead(path: Path) -> None:
    """Brings the file into the page cache in order, while the network is being built."""
    buffer = bytearray(1 << 23)
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def _load_mapped(load: Callable[..., Any], file: Any, /, *arguments: Any, **options: Any) -> Any:
    with contextlib.suppress(Exception):  # as for an old format; a real fault shows again below
        path = Path(file if isinstance(file, str | os.PathLike) else file.name).resolve()
        if _is_local(path, Path("/proc/self/mounts").read_text()):
            checkpoint = load(str(path), *arguments, **options, mmap=True)
            threading.Thread(target=_read_ahead, args=[path], daemon=True).start()
            return checkpoint
    return load(file, *arguments, **options)


def map_checkpoints(module: Any, name: str) -> None:
    """Has the `torch.load` inside this function of `module` map its file."""
    import torch

    own = getattr(module, name)

    @functools.wraps(own)
    def read_checkpoint(*arguments: Any, **options: Any) -> Any:
        load = torch.load
        torch.load = functools.partial(_load_mapped, load)
        try:
            return own(*arguments, **options)
        finally:
            torch.load = load

    setattr(module, name, read_checkpoint)
