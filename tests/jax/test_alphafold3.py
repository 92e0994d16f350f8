"""Whole predictions of AlphaFold3, from a job file that is padded to its bucket."""

import collections
import json
import os
import re
import shutil
import subprocess

import haiku as hk
import jax
import numpy as np
import pytest
from jax.extend import core

import alphafold3_model as af3
import attnjit
from alphafold3_model import apply, error, network, patched
from attnjit.jax._patching import recognition
from jax_models.rows import Row
from mock_xla import BUILD

ROW = Row("attnjit", 48)
PARTS = {"pair block", "MSA block", "diffusion", "atom attention"}


@pytest.fixture(scope="module")
def batch():
    ROW.write_job(af3.FOLDER, msa_rows=5)
    whole = network.features(ROW.job(af3.FOLDER), ROW.tokens)
    rows = {name: whole[name][:8] for name in ("msa", "msa_mask", "deletion_matrix")}  # of 16,384
    return whole | rows


def configuration(fp32):
    config = network.configuration("xla", fp32, small=True)
    config.num_recycles, config.heads.diffusion.eval.steps = 0, 2
    return config


def prediction(batch):
    return network.model.Model(configuration(fp32=False))(batch)


@pytest.fixture(scope="module")
def weights(batch):
    return network.random_weights(prediction, batch)


def test_a_structure_is_the_models_own(batch, weights, plain_gpu, ledger, monkeypatch):
    monkeypatch.setattr(recognition, "_check_full_size", lambda *_, **__: None)  # as this is one
    real, atoms = slice(ROW.real_tokens), batch["pred_dense_atom_mask"].astype(bool)
    config = configuration(fp32=True)
    config.evoformer.template.template_stack.num_layer = 0  # they have a test of their own

    def outputs(batch):
        result = network.model.Model(config)(batch)
        positions = result["diffusion_samples"]["atom_positions"][:, atoms]
        return result["single_embeddings"][real], result["pair_embeddings"][real, real], positions

    expected = apply(outputs, af3.widened(weights), batch)
    with patched():
        found = apply(outputs, af3.widened(weights), batch)
    assert ledger.replaced.keys() == PARTS and not ledger.kept
    assert np.max(list(map(error, found, expected))) < 1e-4


def kernels_of(*words):
    command = os.environ["ATTNJIT_TEST_CLI"], "prewarm", *map(str, words), "--dry-run", "--json"
    report = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return {kernel["kernel"] for kernel in report["kernels"]}


def operations_in(jaxpr):
    """Those that run each time that it does, and so in no inner loop."""
    for equation in jaxpr.eqns:
        if equation.primitive.name == "attnjit":
            yield equation.params["call"].operation
        elif equation.primitive.name not in ("scan", "while"):
            for inner in core.jaxprs_in_params(equation.params):
                yield from operations_in(inner)


def test_a_rollout_packs_once_and_its_job_file_prewarms_every_kernel(
    batch, weights, mock_gpu, ledger, monkeypatch, tmp_path
):
    monkeypatch.setattr(recognition, "check", lambda *_: None)  # the mock computes nothing
    with monkeypatch.context() as recording:
        recording.setenv("ATTNJIT_RECORD", str(record := tmp_path / "job.record"))
        attnjit.configure(cache_dir=mock_gpu.cache_dir)
    with patched():
        forward = hk.transform(prediction).apply
        traced = jax.make_jaxpr(forward)(weights, jax.random.PRNGKey(0), batch)
    attnjit.configure(cache_dir=mock_gpu.cache_dir)
    assert ledger.replaced.keys() == PARTS and not ledger.kept
    assert collections.Counter(operations_in(traced.jaxpr)) == {
        "pack_diffusion_transformer": 1,
        "pair_bias": 1,
        "pack_atom_transformer": 3,  # the input embedder's, the encoder's and the decoder's
        "atom_conditioning": 3,
        "atom_transformer": 1,  # the input embedder's
    }
    for target in ("--arch=gfx942", "--arch=sm_90"):
        job = ROW.job(af3.FOLDER), f"--buckets={ROW.tokens}"
        assert set() < kernels_of(record, target) <= kernels_of(*job, target)


@pytest.mark.parametrize("given, buckets", [((), "alphafold3"), (("--buckets=64,96",), "64,96")])
def test_its_command_line_says_what_to_prewarm(cli, given, buckets):
    shutil.copytree(BUILD / "mocks", cli.folder / "rocm")
    (cli.folder / "rocm/exit").touch()  # a compiler that fails makes each prewarm short
    (cli.folder / "run_alphafold.py").write_text("read line\n")
    ROW.write_job(cli.folder, msa_rows=1)
    variables = {"ATTNJIT_ROCM_PATH": cli.folder / "rocm", "ATTNJIT_LOG": "info"}
    command = "sh", "run_alphafold.py", "--model_dir", "rocm", "--input_dir", "jobs", *given
    with cli.start("run", "--", *command, env=variables, stdin=subprocess.PIPE) as run:
        lines = (re.search(r"background: attnjit prewarm (.*)", text) for text in run.stderr)
        started = (line[1].replace(f"{cli.folder}/", "") for line in lines if line)
        assert next(started) == "--preset=alphafold3"
        assert next(started) == f"--preset=alphafold3 --buckets={buckets} jobs"
        run.communicate("\n")
