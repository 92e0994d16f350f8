"""What the stand-ins for the models do: take a patch, and make calls on the mock driver."""

import ctypes
import os
import time
from pathlib import Path

patches = []


def accept_patches():
    """Takes the place of the real patches, which need PyTorch and the real layers."""
    from attnjit import _patch

    def patch_model(name, precision=None, verify=False):
        patches.append((name, precision, verify))
        if "BROKEN" in os.environ:
            raise ImportError("its layers\nhave moved")

    _patch.patch_model = patch_model


def load_runtime():
    """As importing PyTorch does."""
    ctypes.CDLL(os.path.join(os.environ["PYTORCH_LIBRARIES"], "libamdhip64.so.6"))


def predict(calls=1, layer="Attention", length=40):
    from attnjit import _ledger
    from attnjit._library import DLTensor
    from attnjit._runtime import Call

    shape = (ctypes.c_int64 * 4)(length, 4, length, 32)
    names = enumerate(("q", "k", "v", "out"), start=1)
    tensors = {name: DLTensor(i << 32, 10, 0, 4, 4, 16, 1, shape) for i, name in names}
    call = Call("attention", tensors, (), "full")
    for _ in range(calls):
        call.run(1 << 44, call.workspace_bytes, 0)
    _ledger.entries.replaced[layer] += calls


def keep(layer, reason, calls=0):
    from attnjit import _ledger

    _ledger.keep(layer, reason, calls)


def check(layer, error):
    from attnjit import _ledger

    _ledger.add_check(_ledger.Check(layer, "[7]", error, 5e-3, 0.0004, 0.0021))


def wait_to_be_released():
    print("ready", flush=True)
    while not Path("released").exists():
        time.sleep(0.02)
