"""The installed AlphaFold3, with the benchmark's dictionary and random weights."""

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import haiku as hk
import jax
import numpy as np
from absl import flags

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench"))
from jax_models import chemistry

FOLDER = Path(tempfile.mkdtemp())
atexit.register(shutil.rmtree, FOLDER)
chemistry.write(FOLDER)
chemistry.use(FOLDER)
flags.FLAGS.mark_as_parsed()  # or tokamax parses pytest's

from attnjit import _patch
from jax_models import network


def patched(keep=""):
    with mock.patch.dict(os.environ, ATTNJIT_KEEP=keep):
        return _patch.patch_model("alphafold3")


def global_config():
    return network.configuration("xla").global_config


def apply(function, weights, *arrays):
    """Traces it anew, so as it is patched now."""
    return jax.jit(hk.transform(function).apply)(weights, jax.random.PRNGKey(0), *arrays)


def widened(tree):
    return jax.tree.map(lambda x: x.astype(np.float32) if x.dtype.name == "bfloat16" else x, tree)


def error(found, expected):
    found, expected = (np.asarray(x).astype(np.float64) for x in (found, expected))
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)
