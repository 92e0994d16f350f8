"""`attnjit run` and `prewarm` around a job in JAX."""

import json
import re
import shutil
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

from mock_xla import BUILD

# Traces each of AlphaFold2's stacks at its real widths, on a mock GPU. ColabFold pads 30 to 40.
JOB = """
import pathlib, haiku as hk, jax, jax.numpy as jnp, pytest, mock_xla
mock_xla.MockPlatform(pathlib.Path.cwd()).stand_in(pytest.MonkeyPatch())
from alphafold.model import config, modules, utils

settings = config.model_config("model_1_ptm").model
trunk, shared = settings.embeddings_and_evoformer, settings.global_config

def forward():
    ones = lambda *shape: jnp.ones(shape, jnp.bfloat16)
    with utils.bfloat16_context():
        for rows, channels in ((512, 256), (5120, 64)):
            block = modules.EvoformerIteration(trunk.evoformer, shared, channels == 64)
            masks = {"msa": ones(rows, 40), "pair": ones(40, 40)}
            block({"msa": ones(rows, 40, channels), "pair": ones(40, 40, 128)}, masks, False)
        stack = modules.TemplatePairStack(trunk.template.template_pair_stack, shared)
        stack(ones(40, 40, 64), ones(40, 40), False)

network, key = hk.transform(forward), jax.random.key(0)
jax.eval_shape(network.apply, jax.eval_shape(network.init, key), key)
"""


@pytest.fixture
def node(cli):
    shutil.copytree(BUILD / "mocks", cli.folder / "rocm")
    (cli.folder / "jobs.fasta").write_text(f">a\n{'A' * 30}\n>b\n{'G' * 55}\n")
    cli.env |= {"ATTNJIT_ROCM_PATH": cli.folder / "rocm", "PYTHONPATH": Path(__file__).parent}
    return cli


def test_after_a_prewarm_the_job_compiles_nothing(node):
    (node.folder / "jobs.csv").write_text(f"id,sequence\na,{'A' * 30}\nb,{'G' * 55}\n")
    node("prewarm", "jobs.csv", "--arch=gfx942")
    options = "--strict", "--keep=trimul", "--report=report.json"
    result = node(
        "run", *options, "--", sys.executable, "-c", JOB, env={"ATTNJIT_ON_MISS": "block"}
    )
    report = json.loads((node.folder / "report.json").read_text())
    counts = {part: (row["replaced"], row["kept"]) for part, row in report["parts"].items()}
    assert counts == {
        "attention": (3, 0),
        "transition": (5, 0),
        "triangle attention": (6, 0),
        "trimul": (0, 6),
    }
    assert report["compiles"] == 0 and "jax" in report["versions"]
    assert "kept trimul in 6 calls (as asked)" in result.stderr.splitlines()[-1]


def test_colabfold_is_prewarmed_with_and_without_its_padding(node):
    program = node.folder / "colabfold_batch"
    program.write_text("#!/bin/sh\nread line\n")
    program.chmod(0o755)
    (node.folder / "rocm/exit").touch()  # a compiler that fails makes each prewarm short
    arguments = "--data", "rocm", "--recompile-padding", "8", "jobs.fasta", "."
    with node.start(
        "run", "--", program, *arguments, env={"ATTNJIT_LOG": "info"}, stdin=PIPE
    ) as run:
        lines = (re.search(r"background: attnjit prewarm (.*)", text) for text in run.stderr)
        started = (line[1].replace(f"{node.folder}/", "") for line in lines if line)
        assert [next(started) for _ in range(3)] == [
            "--preset=alphafold2",
            "--preset=alphafold2 --buckets=colabfold:8 jobs.fasta",
            "--preset=alphafold2 --buckets=colabfold:0 jobs.fasta",
        ]
        run.communicate("\n")
