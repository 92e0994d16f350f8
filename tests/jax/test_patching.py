"""Who serves a patched layer. The model is AlphaFold2's source, edited and under another name."""

import importlib
import inspect
import sys

import haiku as hk
import jax
import jax.numpy as jnp
import pytest
from alphafold.model import modules as original

import attnjit
from alphafold2_layers import EVOFORMER, pair_layer
from attnjit import _ledger, _patch
from attnjit.jax import _primitive
from attnjit.jax._patching import recognition, verify
from operation_cases import error

RELU = "name='transition1'), jax.nn.relu,"


@pytest.fixture
def fork(tmp_path, monkeypatch):
    """Gives a transition from a copy of the model in BindCraft's place, with one edit."""

    def transition(old="", new="", dtype=jnp.float32):
        folder, source = tmp_path / "bindcraft/af/alphafold/model", inspect.getsource(original)
        assert old in source
        folder.mkdir(parents=True)
        (folder / "modules.py").write_text(source.replace(old, new))
        monkeypatch.syspath_prepend(tmp_path)
        modules = importlib.import_module("bindcraft.af.alphafold.model.modules")
        return pair_layer("Transition", EVOFORMER.pair_transition, modules, dtype)

    yield transition
    for name in [name for name in sys.modules if name.partition(".")[0] == "bindcraft"]:
        del sys.modules[name]


@pytest.fixture(scope="module")
def stock():
    return pair_layer("Transition", EVOFORMER.pair_transition)


def trace(network):
    return str(jax.make_jaxpr(lambda *given: network.apply(*given))(network.params, network.inputs))


def reasons(ledger):
    assert not ledger.replaced
    return " ".join(ledger.kept["transition"])


def activation(expression):
    return RELU, f"name='transition1'), lambda x: {expression},"


def test_a_fork_that_computes_the_same_is_replaced(plain_gpu, ledger, fork):
    network = fork(*activation("(x + jnp.abs(x)) / 2"))
    expected = network.run()
    with _patch.patch_model("bindcraft"):
        assert error(network.run(), expected) < 1e-5
    assert ledger.replaced == {"transition": 1} and not ledger.kept


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (activation("jax.nn.relu(x) * 1.002"), "a probe differs"),
        (activation("jnp.clip(x, 0, 6)"), "a probe differs"),
        (("name='input_layer_norm')", "name='input_layer_norm', eps=1e-6)"), "a probe differs"),
        (activation("jax.nn.relu(x) * (2 if mask.shape[0] == 9 else 1)"), "at full size"),
        (activation("jax.nn.relu(x) * hk.get_parameter('gain', (), init=jnp.ones)"), "gain"),
        (activation("hk.dropout(hk.next_rng_key(), 0.1, jax.nn.relu(x))"), "PRNGKey"),
        (("name='transition2'", "name='down'"), "transition2"),
    ],
    ids=["factor", "clamp", "epsilon", "length", "weight", "dropout", "name"],
)
def test_a_fork_that_differs_keeps_its_own_code(plain_gpu, ledger, fork, edit, reason):
    network = fork(*edit)
    expected = network.run()
    with _patch.patch_model("bindcraft"):
        assert (network.run() == expected).all()
    assert reason in reasons(ledger)


def test_only_the_jobs_own_call_of_a_layer_logs_its_warnings(plain_gpu, ledger, fork, caplog):
    network = fork(*activation("__import__('absl').logging.warning('untuned') or jax.nn.relu(x)"))
    caplog.clear()
    with _patch.patch_model("bindcraft"):
        trace(network)
    assert ledger.replaced == {"transition": 1} and "untuned" not in caplog.text
    trace(network)
    assert "untuned" in caplog.text


def test_a_check_is_paid_for_once_in_a_cache(mock_gpu, ledger, stock, monkeypatch):
    with _patch.patch_model("alphafold"):
        monkeypatch.setattr(recognition, "_passed", set())
        trace(stock)
        monkeypatch.setattr(recognition, "_passed", set())  # as in the next process
        monkeypatch.setattr(recognition, "_compare_small", None)
        assert "attnjit" in trace(stock)
    assert ledger.replaced == {"transition": 2} and ledger.gpus == ["cpu"]


def test_a_helper_that_a_script_has_replaced_is_noticed(plain_gpu, ledger, stock, monkeypatch):
    norm = original.common_modules.LayerNorm.__call__
    monkeypatch.setattr(original.common_modules.LayerNorm, "__call__", lambda *a: 2 * norm(*a))
    with _patch.patch_model("alphafold"):
        trace(stock)
    assert "a probe differs" in reasons(ledger)


def test_with_no_gpu_or_an_interceptor_the_model_runs_as_it_is(ledger, stock, request):
    expected = trace(stock)
    with _patch.patch_model("alphafold"):
        assert trace(stock) == expected
        request.getfixturevalue("plain_gpu")
        with hk.intercept_methods(lambda method, args, kwargs, _: method(*args, **kwargs)):
            assert trace(stock) == expected
    assert list(ledger.kept["transition"]) == [
        "JAX runs it on no GPU",
        "hk.intercept_methods is in use",
    ]
    assert not ledger.warned_of


def test_a_missing_kernel_leaves_the_result_as_it_was(mock_gpu, ledger, stock, tmp_path, capsys):
    expected = stock.run()
    attnjit.configure(cache_dir=tmp_path, on_miss="never")
    try:
        with _patch.patch_model("alphafold"):
            assert (stock.run() == expected).all() and (stock.run() == expected).all()
    finally:
        attnjit.configure(cache_dir=mock_gpu.cache_dir)
    assert "attnjit prewarm" in reasons(ledger) and not mock_gpu.launches
    assert capsys.readouterr().err.count("falls back to the model's own transition") == 1


def test_an_error_of_the_device_is_no_reason_to_fall_back(mock_gpu, stock, monkeypatch):
    def fail(*_):
        raise attnjit.Error("the GPU is lost", "device_error")

    monkeypatch.setattr(_primitive, "results_of", fail)
    with _patch.patch_model("alphafold"), pytest.raises(attnjit.Error, match="lost"):
        trace(stock)


def test_strict_ends_the_job_unless_the_part_is_to_be_kept(ledger, stock, monkeypatch):
    monkeypatch.setenv("ATTNJIT_STRICT", "1")
    with _patch.patch_model("alphafold"), pytest.raises(_ledger.StrictFailure):
        trace(stock)
    monkeypatch.setenv("ATTNJIT_KEEP", "transition")
    with _patch.patch_model("alphafold"):
        trace(stock)
    assert ledger.kept["transition"][_ledger.ASKED] == 1


def test_a_patch_reaches_a_function_that_jax_has_traced_before(mock_gpu, stock):
    jitted = jax.jit(stock.apply)

    def is_patched():
        return "attnjit" in str(jitted.trace(stock.params, stock.inputs).jaxpr)

    assert not is_patched()
    with _patch.patch_model("alphafold"):
        assert is_patched()
    assert not is_patched()


@pytest.mark.parametrize("kernels_run", [True, False])
def test_verify_checks_the_kernels_on_the_jobs_own_values(
    mock_gpu, ledger, monkeypatch, kernels_run
):
    mock_gpu.simulates = kernels_run
    monkeypatch.setattr(verify, "_taken", set())
    network = pair_layer("Transition", EVOFORMER.pair_transition, dtype=jnp.bfloat16)

    def loss(pair):
        return network.apply(network.params, network.inputs | {"pair": pair}).sum()

    with _patch.patch_model("alphafold", verify=True):
        jax.jit(jax.grad(jax.checkpoint(loss)))(network.inputs["pair"])
        jax.effects_barrier()
        verify.check_samples()
    (check,) = ledger.checks
    assert (check.part, check.call) == ("transition", "layer [9, 9, 64]")
    assert 1e-3 < check.bound < 2e-2 and (check.error <= check.bound) == kernels_run
