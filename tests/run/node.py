"""A node with mock GPUs and stand-ins for the models."""

import contextlib
import os
import shutil
import signal
import sys
import textwrap
import time
from pathlib import Path

# Each model's package, with the modules that define it.
MODULES = {
    "boltz": ["boltz.model.models.boltz1", "boltz.model.models.boltz2"],
    "openfold3": ["openfold3.projects.of3_all_atom.model"],
    "protenix": ["protenix.model.protenix"],
}
BOLTZ = "import boltz.model.models.boltz2\n"

PACKAGE = """\
import os, stand_in
LAYERNORM_TYPE = os.environ.get("LAYERNORM_TYPE")
stand_in.load_runtime()
stand_in.accept_patches()
"""


OWN = 'extern "C" __global__ void mine(int* p) { *p = KEY; }'

# Compiles OWN through the C API, as a host with kernels of its own does.
COMPILE_OWN = f"""
import ctypes
from attnjit._locations import NATIVE
library = ctypes.CDLL(str(next(NATIVE.glob("lib*/libattnjit.so*"))))
class Source(ctypes.Structure):
    _fields_ = [("size", ctypes.c_size_t), ("text", ctypes.c_char_p), ("target", ctypes.c_char_p)]
def compile_own(key):
    text = {OWN!r}.replace("KEY", key).encode()
    source = Source(ctypes.sizeof(Source), text, b"gfx942")
    runtime, code = ctypes.c_void_p(), ctypes.c_void_p()
    assert library.attnjit_runtime_create(None, ctypes.byref(runtime)) == 0
    if library.attnjit_compile(runtime, ctypes.byref(source), ctypes.byref(code)) != 0:
        library.attnjit_last_error.restype = ctypes.c_char_p
        raise SystemExit(library.attnjit_last_error().decode())
"""


def eventually(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def state_of(pid):
    """As ps shows it; "Z" for a process that has gone."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    return "Z"


def children_of(pid):
    children = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if stat.read_text().rpartition(") ")[2].split()[1] == str(pid):
                children.append(int(stat.parent.name))
    return children


class Node:
    def __init__(self, cli):
        self.cli, self.folder = cli, cli.folder
        self.build = cli.program.parent.parent
        self.rocm = self.install_rocm("rocm", "60400001")
        self.site = self.folder / "site"
        for package, modules in MODULES.items():
            for module in modules:
                self.write(f"site/{module.replace('.', '/')}.py", "")
            self.write(f"site/{package}/__init__.py", PACKAGE)
        shutil.copy(Path(__file__).with_name("stand_in.py"), self.site)
        (self.folder / "tmp").mkdir()
        cli.env.pop("LAYERNORM_TYPE", None)
        cli.env |= {
            "ATTNJIT_ROCM_PATH": str(self.rocm),
            "PYTORCH_LIBRARIES": str(self.rocm),
            "PYTHONPATH": str(self.site),
            "TMPDIR": str(self.folder / "tmp"),
        }

    def install_rocm(self, name, version):
        folder = self.folder / name
        shutil.copytree(self.build / "mocks", folder)
        (folder / "version").write_text(version)
        return folder

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def script(self, code, name="script.py"):
        """The command that runs `code`."""
        return [
            sys.executable,
            self.write(name, "from stand_in import *\n" + textwrap.dedent(code)),
        ]

    def run(self, code, *options, **more):
        return self.cli("run", *options, "--", *self.script(code), **more)

    @contextlib.contextmanager
    def running(self, *args, **more):
        """`attnjit run` in a process group of its own, once its job has printed a line."""
        with self.cli.start("run", *args, process_group=0, **more) as process:
            try:
                process.first_line = process.stdout.readline()
                yield process
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)

    def release(self, process):
        """Lets a job in wait_to_be_released() end, and returns the command's stderr."""
        (self.folder / "released").touch()
        return process.communicate(timeout=120)[1]

    def has_kernels(self, *prewarm, **more):
        return self.cli("prewarm", "--check", *prewarm, status=None, **more).returncode == 0


def closing_line(stderr):
    return stderr.splitlines()[-1]
