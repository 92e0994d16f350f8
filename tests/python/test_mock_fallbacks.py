"""No error of attnjit's ends a job that would run without it.

The mock drivers stay loaded: run this file on its own.
"""

import contextlib
import ctypes
import functools
import itertools
import random

import pytest

torch = pytest.importorskip("torch")

import attnjit
import mock_gpu
import plain_kernels
from attnjit import _ledger, _patch, _runtime
from attnjit.torch import _measure, _operators
from attnjit.torch._measure import relative_error
from attnjit.torch._patching import replacement, trials
from real_models import hard_job, load, pair_block, pair_inputs, reasons
from trunk_layers import build

pytestmark = pytest.mark.skipif(not mock_gpu.MOCKS, reason="needs ATTNJIT_TEST_MOCKS")

PACKAGES = ["openfold3", "boltz", "protenix"]


@pytest.fixture(scope="module")
def mocks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mocks") / "lib"
    for package in PACKAGES:  # while PyTorch is still itself
        pair_block(package)
    return folder, mock_gpu.install(folder)


@pytest.fixture
def node(mocks, monkeypatch, tmp_path):
    """Sets up a node with one fault."""
    folder, drivers = mocks
    gpu = mock_gpu.MockGpu(drivers)
    drivers[0].mock_state.restype = ctypes.POINTER(ctypes.c_int)
    state = drivers[0].mock_state()  # begins with reject_loads and fail_launches
    undo = contextlib.ExitStack()

    def start(fault):
        monkeypatch.setenv("ATTNJIT_CUDA_PATH", str(folder))
        gpu.stand_in(monkeypatch, "cuda" if fault == "V100" else "hip", "all")
        if fault == "V100":
            gpu.tensors_device = gpu.current_device = 1
        elif fault in ("crash", "exit"):
            (folder / fault).touch()
            undo.callback((folder / fault).unlink)
        elif fault == "no compiler":
            (folder / "libhiprtc.so.6").rename(folder / "away")
            (folder / "libhiprtc.so.6").write_text("cut short")
            undo.callback((folder / "away").replace, folder / "libhiprtc.so.6")
        state[0] = 1000 if fault == "rejected code" else 0
        state[1] = 1 if fault == "failed launch" else 0
        attnjit.configure(cache_dir=tmp_path, on_miss="never" if fault == "never" else "block")
        return gpu

    with undo:
        yield start
    state[0] = state[1] = 0
    _runtime._runtimes.clear()


FAULTS = {
    "V100": "sm_70",
    "crash": "compiler",
    "exit": "compiler",
    "no compiler": "hiprtc",
    "never": "prewarm",
    "rejected code": "hipErrorMock",
}


def warnings_of(capfd):
    return [line for line in capfd.readouterr().err.splitlines() if "attnjit" in line]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_job_ends_with_the_models_own_result_and_one_line(node, capfd, fault):
    model = load("boltz2", "cpu")
    features, effort = hard_job(model, 7), dict(recycles=0, steps=3, samples=1)
    expected = model.predict(features, **effort).tensors()
    node(fault)
    with _patch.patch_model("boltz", "tf32"):
        found = model.predict(features, **effort).tensors()
    assert relative_error(found, expected) < 1e-5
    (line,) = warnings_of(capfd)
    assert (
        line.startswith("warning: attnjit falls back to the model's own") and FAULTS[fault] in line
    )
    assert set(_ledger.entries.replaced) == {"templates"}  # none of which needs a kernel here
    assert "diffusion" in _ledger.entries.kept
    assert {"attention", "trimul", "transition"} <= set(_ledger.entries.kept)


@pytest.mark.parametrize("package", PACKAGES)
@torch.no_grad()
def test_an_error_of_the_device_is_raised(node, package):
    node("failed launch")
    with _patch.patch_model(package, "tf32"), pytest.raises(attnjit.Error) as caught:
        pair_block(package)[1](*pair_inputs())
    assert caught.value.status == "device_error"


@pytest.mark.parametrize("failing", range(5))
@pytest.mark.parametrize(
    ("package", "options"),
    [(name, {}) for name in PACKAGES] + [(name, {"inplace_safe": True}) for name in PACKAGES[::2]],
)
@torch.no_grad()
def test_a_block_that_fails_halfway_adds_each_update_once(monkeypatch, package, options, failing):
    (_, call), (z, mask) = pair_block(package), pair_inputs()
    torch.manual_seed(0)
    expected, next_number = call(z.clone(), mask, **options), torch.rand(1)
    plain_kernels.stand_in(monkeypatch)
    run, numbers = _operators.run, itertools.count()

    def run_out_of_memory(*arguments):
        if next(numbers) >= failing:
            raise torch.cuda.OutOfMemoryError("HIP out of memory. Tried to allocate 9 GiB")
        return run(*arguments)

    monkeypatch.setattr(_operators, "run", run_out_of_memory)
    torch.manual_seed(0)
    with _patch.patch_model(package, "tf32"):
        assert relative_error(call(z.clone(), mask, **options), expected) < 1e-5
    assert torch.rand(1) == next_number
    assert reasons("pair block") == "OutOfMemoryError: HIP out of memory"


def test_a_backward_pass_whose_kernels_cannot_be_had_has_the_right_gradients(node, mocks, capfd):
    (block, call), (z, mask) = pair_block("boltz"), pair_inputs()

    def gradients(loss):
        return torch.autograd.grad(loss, list(block.parameters()))

    expected = gradients(call(z, mask).square().sum())
    node("").run_kernels()
    with _patch.patch_model("boltz"):
        loss = call(z, mask).square().sum()
        assert _ledger.entries.replaced == {"attention": 2}
        mocks[1][0].mock_state()[0] = 1000
        assert relative_error(gradients(loss), expected) < 1e-4
    assert len(warnings_of(capfd)) == 1


@pytest.mark.parametrize("precision", ["tf32", "full"])
@torch.no_grad()
def test_a_compiled_layer_whose_kernels_cannot_be_had_has_the_right_result(node, capfd, precision):
    (block, _), (z, mask) = pair_block("boltz"), pair_inputs()
    expected = block.tri_att_end(z, mask)
    node("crash")
    with _patch.patch_model("boltz", precision):
        compiled = torch.compile(block.tri_att_end, backend="aot_eager")
        assert relative_error(compiled(z, mask), expected) < 1e-5
    torch.compiler.reset()
    assert len(warnings_of(capfd)) == 1


@pytest.mark.parametrize("part", ["pair bias", "outer product mean", "pair-weighted averaging"])
@torch.no_grad()
def test_a_compiled_projection_whose_kernels_cannot_be_had_has_the_right_result(node, part):
    _, call = build("boltz", part)
    expected = call()
    node("crash")
    with _patch.patch_model("boltz"):
        assert (
            relative_error(torch.compile(call, backend="aot_eager", fullgraph=True)(), expected)
            < 1e-5
        )
    torch.compiler.reset()
    assert _ledger.entries.kept


@torch.no_grad()
def test_the_jobs_own_error_is_not_blamed_on_attnjit(node, capfd):
    node("")
    block, _ = pair_block("boltz")
    with _patch.patch_model("boltz", "tf32"), pytest.raises(RuntimeError, match="cannot be mult"):
        block.tri_att_start.mha(*torch.randn(2, 1, 5, 5, 7), *torch.zeros(3, 1, 1, 1, 5, 5))
    assert not warnings_of(capfd) and not _ledger.entries.kept


@torch.no_grad()
def test_strict_ends_the_job_unless_the_part_is_named(node, monkeypatch):
    node("V100")
    monkeypatch.setenv("ATTNJIT_STRICT", "1")
    (_, call), inputs = pair_block("boltz"), pair_inputs()
    with attnjit.patch(precision="tf32", keep="trimul", quiet=True):
        with pytest.raises(SystemExit, match=r"own (triangle )?attention: .*sm_70"):
            call(*inputs)
    with attnjit.patch(keep=["Trimul,triangle-attention", "transition"], quiet=True):
        call(*inputs)


def with_spy(monkeypatch, module, name, result):
    """Stands in for another package's kernel, and gives the list of its calls."""
    calls = []
    monkeypatch.setattr(module, name, lambda *a, **k: calls.append(None) or result(*a), False)
    return calls


@pytest.mark.parametrize(("hip", "calls"), [(None, 2), ("7.2.26015", 0)])
@torch.no_grad()
def test_a_kept_layer_gets_cuequivariance_only_where_that_runs(monkeypatch, hip, calls):
    (_, call), inputs = pair_block("protenix"), pair_inputs()
    from protenix.model.triangular import triangular

    seen = with_spy(monkeypatch, triangular, "kernel_triangular_mult", lambda z: z)
    monkeypatch.setattr(replacement, "_HAS_CUEQUIVARIANCE", True)
    monkeypatch.setattr(torch.version, "hip", hip)
    with attnjit.patch(quiet=True):
        call(*inputs, triangle_multiplicative="cuequivariance")
    assert len(seen) == calls


@pytest.mark.parametrize("installed", [True, False])
@torch.no_grad()
def test_a_kept_layer_gets_openfold3s_triton_kernels(monkeypatch, installed):
    (block, _), (z, mask) = pair_block("openfold3"), pair_inputs(tokens=17)
    from openfold3.core.model.primitives import attention

    seen = with_spy(monkeypatch, attention, "_triton_evo_attn", lambda q, *_: q.transpose(-2, -3))
    monkeypatch.setattr(attention, "TRITON_AVAILABLE", installed)
    monkeypatch.setattr(attention, "TritonEvoformer", object)
    monkeypatch.setattr(replacement, "_HAS_TRITON", installed)
    plain_kernels.stand_in(monkeypatch)
    with attnjit.patch(keep="triangle attention", quiet=True):
        block.tri_att_start(z, mask, use_triton_triangle_kernels=True)
    assert len(seen) == installed


@pytest.fixture
def clock(monkeypatch, races):
    """Made-up times: each pair layer's for attnjit, and 10 ms a layer for the model's own code."""
    calls, ours = plain_kernels.stand_in(monkeypatch), {}

    def timed(function, _):
        before = calls.copy()
        result = function()
        if launched := calls - before:
            return result, sum(ours.get(name, 0.001) * count for name, count in launched.items())
        assert isinstance(function, functools.partial)
        return result, 0.05 if "Layer" in type(function.args[0].module).__name__ else 0.01

    monkeypatch.setattr(_measure, "timed", timed)
    return ours


@pytest.mark.parametrize(
    ("seconds", "replaced"),
    [
        (0.001, {"pair block": 2}),
        (0.0125, {"pair block": 2}),
        (0.023, {"trimul": 4, "triangle attention": 4}),
    ],
)
@torch.no_grad()
def test_a_layer_gives_way_only_if_it_is_clearly_slower(clock, capfd, seconds, replaced):
    clock["transition"], clock["trimul"] = seconds, seconds / 10 + 0.001
    (_, call), (z, mask) = pair_block("boltz"), pair_inputs()
    torch.manual_seed(0)
    expected, next_number = call(z, mask), torch.rand(1)
    with _patch.patch_model("boltz", "tf32"):
        for _ in range(2):
            torch.manual_seed(0)
            assert relative_error(call(z, mask), expected) < 1e-5 and torch.rand(1) == next_number
    assert _ledger.entries.replaced == replaced
    if "trimul" in replaced:
        assert _ledger.entries.kept == {
            "transition": {"it is faster than attnjit's on this GPU": 2}
        }
    assert len(warnings_of(capfd)) == ("trimul" in replaced)


@torch.no_grad()
def test_a_busy_gpu_decides_no_race(monkeypatch, races):
    """Both take 1 ms, and nine runs in ten wait up to 20 ms for another process."""
    plain_kernels.stand_in(monkeypatch)
    chance = random.Random(0)

    def timed(function, _):
        return None, 0.001 + (chance.random() < 0.9) * chance.uniform(0, 0.02)

    monkeypatch.setattr(_measure, "timed", timed)
    layer, (z, _) = pair_block("boltz")[0].transition_z, pair_inputs(tokens=5)
    with _patch.patch_model("boltz", "tf32"):
        for _ in range(200):
            trials.forget()
            layer(z)
    assert _ledger.entries.replaced == {"transition": 200}
