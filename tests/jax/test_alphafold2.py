"""The real package's layers, with and without the patch."""

import copy
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from alphafold.model import config, model

from alphafold2_layers import EVOFORMER, evoformer, pair_layer
from attnjit import _patch
from attnjit._models.alphafold import results
from operation_cases import error

PARTS = {"attention": 2, "triangle attention": 2, "trimul": 2, "transition": 2}


def largest_error(found, expected):
    return max(jax.tree.leaves(jax.tree.map(error, found, expected)))


def test_the_evoformer_in_bfloat16_is_as_close_to_float32_as_stock(simulated_gpu, ledger):
    expected, network = evoformer().run(), evoformer(jnp.bfloat16)
    stock_error = largest_error(network.run(), expected)
    with _patch.patch_model("alphafold"):
        found = network.run()
    assert ledger.replaced == PARTS and not ledger.kept and not ledger.warned_of
    assert largest_error(found, expected) < stock_error
    kernels = " ".join(simulated_gpu.kernels())
    assert all(fused in kernels for fused in ("apply", "factors", "project"))


def test_a_design_step_gets_the_backward_kernels_for_all_its_attention(mock_gpu, ledger):
    network = evoformer(jnp.bfloat16, remat=True)

    def loss(msa):
        out = network.apply(network.params, network.inputs | {"msa": msa})
        return out["msa"].sum() + out["pair"].sum()

    with _patch.patch_model("alphafold"):
        program = jax.jit(jax.grad(loss)).lower(network.inputs["msa"]).as_text()
    assert set(ledger.replaced) == set(PARTS) and not ledger.kept
    assert (program.count("grad_q:"), program.count("grad_bias:")) == (4, 3)


@pytest.mark.parametrize("fused", [False, True])
def test_trimul_reads_both_forms_of_its_weights(plain_gpu, ledger, fused):
    settings = copy.deepcopy(EVOFORMER.triangle_multiplication_incoming)
    settings.fuse_projection_weights = fused
    network = pair_layer("TriangleMultiplication", settings)
    expected = network.run()
    with _patch.patch_model("alphafold"):
        assert error(network.run(), expected) < 1e-5
    assert ledger.replaced == {"trimul": 1}


def runner_that_gives(values):
    """ColabFold's own `predict`, around a network that notes what it is given."""
    runner = model.RunModel(config.model_config("model_3_ptm"), params={"any": {}})
    runner.config.model.update({"num_recycle": 1, "stop_at_score": 100.0})
    runner.recycled = []

    def apply(params, key, batch):
        runner.recycled.append(batch["prev"]["prev_pair"])
        pair = jnp.asarray(values).astype(jnp.bfloat16)
        small = dict.fromkeys(("ranking_confidence", "tol"), jnp.float32(0.1))
        return {"prev": {"prev_pair": pair}, "head": {"logits": jnp.asarray(values)}, **small}

    runner.apply = apply
    return runner


@pytest.fixture
def rounded_by_xla(monkeypatch):
    counts, convert = [], results._to_float16
    monkeypatch.setattr(results, "_to_float16", lambda a: counts.append(len(a)) or convert(a))
    return counts


@pytest.mark.filterwarnings("ignore:overflow")
def test_results_that_xla_rounds_have_numpys_bits(rounded_by_xla):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[1:] + halves[:-1]) / 2
    hard = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [65520, 1e30]])
    runner = runner_that_gives(np.resize(np.concatenate([hard, -hard]), 2**20).astype(np.float32))
    apply, features = runner.apply, {"aatype": np.zeros((2, 3))}

    def predict():
        found = runner.predict(features), runner.recycled[-1]
        return jax.tree.map(lambda a: (type(a), np.asarray(a).dtype, np.array(a).tobytes()), found)

    expected = predict()
    with _patch.patch_model("alphafold"):
        assert predict() == expected
    assert rounded_by_xla == [2, 2] and runner.apply is apply


def test_another_version_rounds_its_results_itself(unknown_source, rounded_by_xla):
    runner = runner_that_gives(np.ones(2**20, np.float32))
    with _patch.patch_model("alphafold"):
        runner.predict({"aatype": np.zeros((2, 3))})
    assert len(runner.recycled) == 2 and not rounded_by_xla


THIRDS = np.full(2**20, 1 / 3, np.float32)  # which float16 cannot hold
FEATURES = {"aatype": np.zeros((2, 3))}


def logits_of_one_pass(runner):
    return runner.apply(None, None, {"prev": {"prev_pair": None}})["head"]["logits"]


def test_a_predict_that_a_script_has_replaced_gets_float32(monkeypatch):
    own = functools.wraps(model.RunModel.predict)(lambda runner: logits_of_one_pass(runner))
    monkeypatch.setattr(model.RunModel, "predict", own)
    with _patch.patch_model("alphafold"):
        assert np.array_equal(runner_that_gives(THIRDS).predict(), THIRDS)


def test_a_callback_that_runs_the_network_gets_float32():
    runner, seen = runner_that_gives(THIRDS), []
    with _patch.patch_model("alphafold"):
        runner.predict(FEATURES, callback=lambda *_: seen.append(logits_of_one_pass(runner)))
    assert np.array_equal(seen, [THIRDS, THIRDS])


def test_numpy_rounds_if_xla_cannot_but_a_fault_of_the_device_is_raised(ledger, monkeypatch):
    def predict_with_error(message):
        def fail(_):
            raise jax.errors.JaxRuntimeError(message)

        monkeypatch.setattr(results, "_to_float16", fail)
        with _patch.patch_model("alphafold"):
            return runner_that_gives(THIRDS).predict(FEATURES)[0]["head"]["logits"]

    found = predict_with_error("RESOURCE_EXHAUSTED: Out of memory")
    assert np.array_equal(found, THIRDS.astype(np.float16))
    assert "Out of memory" in " ".join(ledger.kept["start-up"])
    with pytest.raises(jax.errors.JaxRuntimeError, match="hipError"):
        predict_with_error("INTERNAL: hipErrorIllegalAddress")
