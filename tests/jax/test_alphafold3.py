"""Whole predictions of AlphaFold3, from a job file that is padded to its bucket."""

import collections
import json
import os
import subprocess

import alphafold3_model as af3
import haiku as hk
import jax
import numpy as np
import pytest
from alphafold3_model import apply, error, network, patched
from jax.extend import core

import attnjit
from attnjit.jax._patching import recognition
from jax_models.rows import Row

ROW = Row("attnjit", 48)
PARTS = {"pair block", "MSA block", "diffusion", "atom attention"}


@pytest.fixture(scope="module")
def batch():
    ROW.write_job(af3.FOLDER, msa_rows=5)
    return network.features(ROW.job(af3.FOLDER), ROW.tokens)


def prediction(fp32):
    config = network.configuration("xla", fp32, small=True)
    config.heads.diffusion.eval.steps = 2
    return lambda batch: network.model.Model(config)(batch)


@pytest.fixture(scope="module")
def weights(batch):
    return network.random_weights(prediction(fp32=False), batch)  # in a checkpoint's dtypes


def test_a_prediction_is_the_models_own(batch, weights, plain_gpu, ledger, monkeypatch):
    monkeypatch.setattr(recognition, "_check_full_size", lambda *_, **__: None)  # as this is one
    weights = af3.widened(weights)
    expected = apply(prediction(fp32=True), weights, batch)
    with patched():
        found = apply(prediction(fp32=True), weights, batch)
    assert ledger.replaced.keys() == PARTS and not ledger.kept
    real, atoms = slice(ROW.real_tokens), batch["pred_dense_atom_mask"].astype(bool)

    def outputs(result):
        yield result["single_embeddings"][real]
        yield result["pair_embeddings"][real, real]
        yield result["diffusion_samples"]["atom_positions"][:, atoms]
        yield result["full_pae"][:, real, real]

    assert np.max(list(map(error, outputs(found), outputs(expected)))) < 1e-4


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
        forward = hk.transform(prediction(fp32=False)).apply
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
