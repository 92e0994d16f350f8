"""Registers the handler with AMD's own plugin, which loads here on empty ROCm libraries."""

import collections
import os
import re
import subprocess
import sys
from pathlib import Path

import jax

# Apart from the other packages, or every process would try to start it.
PLUGIN = Path(sys.prefix) / "rocm-plugin"

PROGRAM = """
import jax
from jax._src import hardware_utils, xla_bridge
from jax_plugins import xla_rocm7
from attnjit.jax import _gpus

hardware_utils.num_available_amd_gpus = lambda **_: 1
xla_rocm7.initialize()
rocm = next(platform for platform in _gpus.PLATFORMS if platform.device_type == 10)
assert rocm.backend in xla_bridge._backend_factories
_gpus._call_nothing = lambda device: None  # which needs a GPU
_gpus.connect(_gpus.Gpus(rocm, (None,), (0,)))
"""


def elf(*arguments):
    return subprocess.check_output(["readelf", "--wide", *arguments], text=True)


def write_empty_libraries(folder):
    """Each has all of ROCm's functions that the plugin names, and they all fail."""
    plugins = list(PLUGIN.rglob("*rocm_plugin*.so"))
    is_rocm = re.compile("hip|roc|miopen|[nr]ccl|amd_?smi", re.IGNORECASE).search
    by_version = collections.defaultdict(set)
    for name, version in re.findall(r" UND (\w+)@?([\w.]*)", elf("--dyn-syms", *plugins)):
        if is_rocm(name):
            by_version[version or "NONE"].add(name)
    names = set().union(*by_version.values())
    (folder / "rocm.c").write_text("".join(f"int {name}(void) {{ return 1; }}\n" for name in names))
    nodes = (f"{version} {{ {'; '.join(own)}; }};" for version, own in by_version.items())
    (folder / "versions").write_text("\n".join(nodes))
    command = [os.environ.get("CXX", "c++"), "-shared", "-fPIC", "-xc", "rocm.c", "-o", "rocm.so"]
    subprocess.run([*command, "-Wl,--version-script=versions"], cwd=folder, check=True)
    for needed in set(filter(is_rocm, re.findall(r"NEEDED.*\[(.*)\]", elf("--dynamic", *plugins)))):
        (folder / needed).symlink_to("rocm.so")


def test_the_plugin_takes_the_handler_for_its_platform(tmp_path):
    if not (PLUGIN / "jax_plugins").exists():
        wheels = (f"jax-rocm7-{part}=={jax.__version__}" for part in ("plugin", "pjrt"))
        pip = sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", PLUGIN
        subprocess.run([*pip, *wheels], check=True)
    write_empty_libraries(tmp_path)
    variables = {
        "PYTHONPATH": f"{PLUGIN}:{os.environ.get('PYTHONPATH', '')}",
        "LD_LIBRARY_PATH": str(tmp_path),
        "ATTNJIT_CACHE_DIR": str(tmp_path / "cache"),
        "TF_CPP_MIN_LOG_LEVEL": "0",
        "TF_CPP_VMODULE": "ffi_registry=3",
    }
    result = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=os.environ | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-3000:]
    # XLA logs this once it has accepted the handler's version.
    (line,) = (line for line in result.stderr.splitlines() if "handler for 'attnjit'" in line)
    assert "platform=ROCM (canonical=rocm), stages=[execute]" in line
    assert "api_version: 0.4, traits: []" in line
