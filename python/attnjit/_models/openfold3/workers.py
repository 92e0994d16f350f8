"""Has OpenFold3's data-loader workers ready when it wants them.

It starts ten from a fork server, and each then imports PyTorch and the data pipeline for itself.
Here the server imports those once, while the main process imports and builds the network. The
workers, their seeds and their shares of the jobs stay as they are.
"""

import atexit
import contextlib
import multiprocessing
import multiprocessing.forkserver
import os
import signal
from typing import Any

_server: Any = multiprocessing.forkserver._forkserver


def start_server() -> None:
    if _server._forkserver_pid is not None:
        return
    preloaded = [*_server._preload_modules, "attnjit._models.openfold3.workers_imports"]
    multiprocessing.set_forkserver_preload(preloaded)
    _server.ensure_running()
    atexit.register(_stop_server, os.getpid())


def _stop_server(parent: int) -> None:
    """A command that fails early would else leave it importing, with the job's pipes open."""
    # multiprocessing needs it to wait for any child that is left.
    if os.getpid() == parent and _server._forkserver_pid and not multiprocessing.active_children():
        with contextlib.suppress(OSError):
            os.kill(_server._forkserver_pid, signal.SIGKILL)
