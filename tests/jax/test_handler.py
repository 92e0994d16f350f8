"""The handler's registration, and what becomes of each kind of failure."""

import ctypes

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

import attnjit
from attnjit.jax import _calls, _gpus, attention

Q = np.ones((2, 16, 8), np.float32)


def self_attention(q):
    return attention(q, q, q)


@pytest.fixture
def reconfigured(mock_gpu):
    yield attnjit.configure
    attnjit.configure(cache_dir=mock_gpu.cache_dir)


def test_cuda_launches_in_its_context_from_the_threads_of_xla(mock_gpu, monkeypatch):
    mock_gpu.stand_in(monkeypatch, "cuda")
    jax.jit(lambda q: self_attention(q))(Q).block_until_ready()  # the mock refuses with no context
    assert {(launch.device, launch.stream) for launch in mock_gpu.launches} == {
        (0, mock_gpu.streams)
    }


def test_one_unsupported_gpu_refuses_the_call_before_it_is_compiled(mock_gpu, monkeypatch):
    mock_gpu.stand_in(monkeypatch, "cuda", devices=2)
    with pytest.raises(attnjit.Error, match="sm_70"):
        jax.eval_shape(lambda q: self_attention(q), Q)


def test_a_missing_kernel_is_an_error_of_the_trace(reconfigured, tmp_path):
    reconfigured(cache_dir=tmp_path, on_miss="never")
    with pytest.raises(attnjit.Error, match="attnjit prewarm") as caught:
        jax.eval_shape(lambda q: self_attention(q), Q)
    assert caught.value.status == "not_cached"


def test_tracing_waits_for_no_exact_kernel(mock_gpu, reconfigured, monkeypatch):
    jax.eval_shape(lambda q: self_attention(q), Q)
    (hold := mock_gpu.folder / "lib/hold").touch()  # the compiler waits while it is there
    try:
        with monkeypatch.context() as briefly:
            briefly.delenv("ATTNJIT_MAX_MODULES")
            briefly.setenv("ATTNJIT_COMPILE_TIMEOUT", "30")
            reconfigured(cache_dir=mock_gpu.cache_dir)
        jax.jit(lambda q: self_attention(q))(Q).block_until_ready()
        counters = attnjit.counters()
    finally:
        hold.unlink()
    assert (counters.generic_launches, counters.compiles, counters.compile_failures) == (1, 0, 0)


def test_a_model_whose_backward_kernels_are_missing_gets_plain_jax(
    simulated_gpu, reconfigured, tmp_path, ledger
):
    q = np.random.default_rng(0).standard_normal(Q.shape, np.float32)
    reconfigured(cache_dir=tmp_path)
    jax.eval_shape(lambda q: self_attention(q), q)
    reconfigured(cache_dir=tmp_path, on_miss="never")

    def gradient(**defaults):
        with _calls.changed_defaults(**defaults):
            return jax.jit(jax.grad(lambda q: (self_attention(q) ** 2).sum()))(q)

    with pytest.raises(attnjit.Error, match="attnjit prewarm"):
        gradient()
    np.testing.assert_allclose(gradient(part="attention"), gradient(plain=True), atol=1e-4)
    assert "attnjit prewarm" in next(iter(ledger.kept["attention"]))


def test_an_error_of_the_device_reaches_the_job(mock_gpu):
    compiled = jax.jit(lambda q: self_attention(q)).lower(Q).compile()
    mock_gpu.fail_next_launch()
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"attnjit: .*launch a kernel") as caught:
        compiled(Q).block_until_ready()
    assert _gpus.is_device_error(caught.value)


def test_a_program_from_the_persistent_cache_runs_on_a_new_runtime(
    mock_gpu, reconfigured, tmp_path
):
    settings = {"compilation_cache_dir": str(tmp_path), "persistent_cache_min_compile_time_secs": 0}
    before = {name: getattr(jax.config, f"jax_{name}") for name in settings}
    events = []
    jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
    try:
        for name, value in settings.items():
            jax.config.update(f"jax_{name}", value)
        compilation_cache.reset_cache()
        for _ in range(2):
            reconfigured(cache_dir=mock_gpu.cache_dir)
            jax.jit(lambda q: self_attention(q))(Q).block_until_ready()
            assert attnjit.counters().calls == 1
    finally:
        for name, value in before.items():
            jax.config.update(f"jax_{name}", value)
        compilation_cache.reset_cache()
    assert events.count("/jax/compilation_cache/cache_hits") == 1


@pytest.mark.parametrize(
    ("attribute", "message"),
    [
        ("attention q:012", "has 3 buffers"),
        ("attention q:012 out:012 k:012 v:012", "no order for the 1 dimensions"),
        ("attention q:011 out:012", "no order"),
        ("attention q:012 out:012 scale=big", "'scale' as a scalar"),
        ("attention q:012 out:012 precision=7", "no attnjit_precision"),
        ("convolution q:012 out:012", "convolution"),
        ("attention" + " " * 5000, "5009 bytes"),
    ],
    ids=lambda text: text[:40],
)
def test_a_malformed_custom_call_is_an_error(mock_gpu, attribute, message):
    _gpus.connect(_gpus.find())
    call = jax.ffi.ffi_call("attnjit", [Q, jax.ShapeDtypeStruct((1,), np.uint8)])
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        jax.block_until_ready(call(Q, call=attribute))
    assert not mock_gpu.launches


def test_an_unknown_version_of_the_interface_is_refused(mock_gpu, monkeypatch):
    version = ctypes.c_int.in_dll(mock_gpu.xla, "major_version")
    monkeypatch.setattr(version, "value", 1)
    monkeypatch.setattr(_gpus, "TARGET", "attnjit_on_a_later_xla")
    assert "does not take attnjit's handler" in _gpus._obstacle.__wrapped__(_gpus.find())


def test_the_oldest_xla_asks_for_the_version_with_no_table_of_functions(mock_gpu):
    words = ctypes.c_int64 * 32
    metadata = words(40)
    extension = words(32, 1, 0, ctypes.addressof(metadata))
    frame = words(256, ctypes.addressof(extension))
    assert mock_gpu.xla.mock_handler(frame) == 0
    assert divmod(metadata[3], 2**32) == (1, 0)  # the minor and the major version


def test_a_handler_that_a_plugin_drops_in_silence_is_noticed(mock_gpu, monkeypatch):
    monkeypatch.setattr(jax.ffi, "register_ffi_target", lambda *_, **__: None)
    monkeypatch.setattr(_gpus, "TARGET", "attnjit_dropped")
    assert "attnjit_dropped" in _gpus._obstacle.__wrapped__(_gpus.find())
