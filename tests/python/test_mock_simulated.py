"""The real layers on the real launch path, with the wave simulator behind the mock HIP driver.

Nothing of attnjit's has a stand-in here. The driver stays loaded: run this file on its own.
"""

import subprocess
from pathlib import Path
from unittest import mock

import pytest

torch = pytest.importorskip("torch")

import attnjit
import mock_gpu
from attnjit import _ledger, _patch, _runtime
from attnjit.torch import _operators
from attnjit.torch._diffusion import token_transformer
from attnjit.torch._measure import relative_error
from attnjit.torch._patching import pair, projections
from attnjit.torch._patching.step_check import StepCheck
from attnjit.torch._recognition import layers, probes
from denoisers import first_step
from pair_reference import exact_update, make_weights
from real_models import PACKAGES, hard_job, load, pair_block, pair_inputs, randomised
from source_edits import unknown
from trunk_layers import LAYERS, build

pytestmark = [
    pytest.mark.skipif(not mock_gpu.MOCKS, reason="needs ATTNJIT_TEST_MOCKS"),
    pytest.mark.one_case_on_older_pytorch,
]

TF32_BOUND = 2e-3


@pytest.fixture(scope="module")
def drivers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mocks") / "lib"
    drivers = mock_gpu.install(folder)
    attnjit.configure(cache_dir=folder.parent / "cache", on_miss="block")
    return drivers


@pytest.fixture(autouse=True)
def simulated(drivers, monkeypatch):
    gpu = mock_gpu.MockGpu(drivers)
    gpu.stand_in(monkeypatch, "hip", "all")
    gpu.run_kernels()
    monkeypatch.setattr("attnjit.torch._launch._SMALL_PRODUCTS", 0)  # which are slow to simulate
    torch.manual_seed(0)
    with torch.no_grad():
        yield gpu
    assert gpu.launches and not gpu.faults and not _ledger.entries.warned_of


def error_of_update(package, call, z, mask, keep=(), **options):
    expected = call(z.clone(), mask, **options)
    with attnjit.patch(precision="tf32", keep=keep, quiet=True):
        found = call(z.clone(), mask, **options)
    return relative_error(found - z, expected - z)


@pytest.mark.parametrize("whole", [True, False], ids=["as a block", "layer by layer"])
@pytest.mark.parametrize(
    ("package", "options"),
    [
        ("openfold3", {}),
        ("openfold3", {"inplace_safe": True, "chunk_size": 4}),
        ("boltz", {}),
        ("protenix", {}),
        ("protenix", {"inplace_safe": True}),
    ],
)
def test_the_pair_layers_give_the_models_own_update(package, options, whole):
    (_, call), (z, mask) = pair_block(package), pair_inputs()
    keep = () if whole else "pair block"
    assert error_of_update(package, call, z, mask, keep, **options) < TF32_BOUND
    layers = {"trimul": 2, "triangle attention": 2, "transition": 1}
    assert _ledger.entries.replaced == ({"pair block": 1} if whole else layers)


@pytest.mark.parametrize("transpose_bias", [False, True])
@pytest.mark.parametrize("starting", [False, True])
def test_each_form_of_openfold3s_triangle_attention(starting, transpose_bias):
    layer, (z, mask) = pair_block("openfold3")[0].tri_att_end, pair_inputs()
    layer.starting = starting

    def call(z, mask):
        return z + layer(z, mask, transpose_bias=transpose_bias)

    assert error_of_update("openfold3", call, z, mask) < TF32_BOUND


def test_openfold3s_atom_attention_with_padded_atoms():
    from openfold3.core.model.layers.attention_pair_bias import CrossAttentionPairBias

    layer = randomised(CrossAttentionPairBias(128, 128, 128, 128, 16, 32, 4, 32, 128))
    a, s, z = (
        torch.randn(1, 2, 50, 128),
        torch.randn(1, 1, 50, 128),
        torch.randn(1, 1, 2, 32, 128, 16),
    )
    mask = (torch.arange(50) < 43).float()[None, None]
    expected = layer(a, z, s, mask)
    with attnjit.patch(quiet=True):
        assert relative_error(layer(a, z, s, mask)[..., :43, :], expected[..., :43, :]) < 1e-5
    assert _ledger.entries.replaced == {"atom attention": 1}


def checked(package, precision):
    """The checks of a block, where the model's own products are exact, as on an MI300X."""
    (_, call), (z, mask) = pair_block(package), pair_inputs()
    with _patch.patch_model(package, precision, verify=True):
        call(z, mask)
    return _ledger.entries.checks


@pytest.mark.parametrize("package", ["openfold3", "boltz", "protenix"])
@pytest.mark.parametrize("setting", ["high", "highest"])
def test_verify_takes_its_bound_from_the_precision_that_the_model_asks_for(package, setting):
    torch.set_float32_matmul_precision(setting)
    checks = checked(package, None)
    assert "pair block" in {check.part for check in checks}
    for check in checks:
        assert check.error <= check.bound < (3e-3 if setting == "high" else 2e-5), check


def test_verify_fails_a_layer_that_is_only_as_exact_as_bfloat16(monkeypatch):
    run = pair.Fused.run
    monkeypatch.setattr(pair.Fused, "run", lambda *a, **k: run(*a, **k).bfloat16().float())
    failed = {check.part for check in checked("boltz", "tf32") if check.error > check.bound}
    assert failed == {"pair block", "triangle attention", "trimul", "transition"}


@pytest.mark.parametrize(("setting", "precision"), [("highest", None), ("high", "full")])
def test_autocast_to_float32_is_no_leave_to_round(setting, precision):
    (_, call), (z, mask) = pair_block("openfold3"), pair_inputs()
    expected = call(z, mask)
    torch.set_float32_matmul_precision(setting)
    with attnjit.patch(precision=precision, quiet=True), torch.autocast("cpu"):
        torch.set_autocast_dtype("cpu", torch.float32)  # which only a GPU's context accepts
        found = call(z, mask)
    assert relative_error(found - z, expected - z) < 1e-5
    assert _ledger.entries.replaced == {"pair block": 1}


def test_pytorch_serves_full_precision_at_a_width_that_the_library_lacks(simulated):
    for channels, launches in (80, False), (96, True):
        x, weights = torch.randn(3, 3, channels), make_weights("transition", "cpu", channels, 64)
        found = attnjit.torch.transition(x, **weights, precision="full")
        mask = torch.ones(3, 3, dtype=torch.bool)
        assert relative_error(found, exact_update("transition", x, mask, weights)) < 2e-6
        assert bool(simulated.launches) == launches


def test_packed_weights_are_refused_where_no_kernel_reads_them():
    x, weights = torch.randn(5, 64), make_weights("transition", "cpu", 64, 64)
    ops = attnjit.torch.ops
    packed = {"x": x, "packed_weights": ops.pack_transition(**weights)}
    assert ops.transition.refusal(**packed, precision="tf32") is None
    for more in {"precision": "full"}, {"precision": "tf32", "out_offset": x[0]}:
        assert "give the weights themselves" in ops.transition.refusal(**packed, **more)
    wide = make_weights("transition", "cpu", 96, 64)
    assert "has no packed weights" in ops.pack_transition.refusal(**wide)


def test_a_transition_with_a_relu_and_offsets():
    x, mask = torch.randn(7, 64), torch.rand(7)
    up, down = torch.nn.Linear(64, 96), torch.nn.Linear(96, 64)
    expected = mask[:, None] * down(up(torch.nn.functional.layer_norm(x, [64])).relu())
    given = {"x": x, "mask": mask, "a_weight": up.weight, "a_offset": up.bias, "relu": True}
    given |= {"out_weight": down.weight, "out_offset": down.bias}
    for transition in attnjit.torch.ops.transition, _operators.PLAIN["transition"]:
        assert relative_error(transition(**given), expected) < 2e-6


def test_a_pair_bias_of_more_channels_than_its_kernel_has():
    norm, linear = randomised(torch.nn.LayerNorm(384)), torch.nn.Linear(384, 16, bias=False)
    z = (torch.randn(5, 5, 384) + 1).bfloat16()
    found = projections.wide_pair_bias(mock.Mock(precision=None), norm, linear, z)
    assert found.dtype == z.dtype
    assert relative_error(found, linear(norm(z.float())).movedim(-1, 0)) < 3e-3


def test_a_transition_with_an_rms_norm():
    x, weights = torch.randn(7, 64) + 1, make_weights("transition", "cpu", 64, 64)
    y = torch.nn.functional.rms_norm(x, [64], weights["norm_weight"], 1e-5)
    hidden = torch.nn.functional.silu(y @ weights["a_weight"].T) * (y @ weights["b_weight"].T)
    found = attnjit.torch.ops.transition(
        x=x, **weights | {"norm_bias": None}, rms=True, precision="tf32"
    )
    assert relative_error(found, hidden @ weights["out_weight"].T) < TF32_BOUND


@pytest.mark.parametrize(
    ("name", "precision", "level", "budget"),
    [
        ("openfold3", "tf32", 4608.0, 0),
        ("boltz2", "full", 0.0064, 0),
        ("boltz1", "full", 4608.0, None),
    ],
)
@pytest.mark.newest_pytorch
def test_a_fused_step_has_the_precision_that_is_asked_for(
    monkeypatch, name, precision, level, budget
):
    """With no budget, the biases are made in the step, for one block at a time."""
    if budget is not None:
        monkeypatch.setattr(token_transformer, "_budget", lambda _: budget)
    step = first_step(name, 8).at(level, samples=2)
    error = relative_error(step.fused(precision), step.own()[0])
    assert error < (TF32_BOUND if precision == "tf32" else 5e-6)


@pytest.mark.parametrize("name", ["openfold3", "boltz2", "protenix"])
@pytest.mark.newest_pytorch
def test_a_whole_prediction_with_a_ligand_and_padding(monkeypatch, name):
    check = StepCheck.first_mismatch  # which need not simulate the step again for its time
    monkeypatch.setattr(
        StepCheck, "first_mismatch", lambda own, found, _: check(own, found, mock.Mock())
    )
    model = load(name, "cpu")
    features, effort = hard_job(model, 7), dict(recycles=0, steps=2, samples=1)
    with model.unit_steps():
        expected = model.predict(features, **effort).tensors()
        with _patch.patch_model(PACKAGES[name], "tf32"):
            found = model.predict(features, **effort).tensors()
    assert relative_error(found, expected) < 5e-3
    assert {"pair block", "diffusion"} <= set(_ledger.entries.replaced)
    assert not _ledger.entries.kept


@pytest.mark.parametrize(
    ("package", "part"), [layer for layer in LAYERS if layer[1] not in ("templates", "confidence")]
)
def test_the_pair_biases_and_msa_layers_give_the_models_own_result(package, part):
    _, call = build(package, part)
    expected = call()
    with _patch.patch_model(package, "tf32"):
        assert relative_error(call(), expected) < TF32_BOUND
    assert _ledger.entries.replaced[part] == 1 and not _ledger.entries.kept


@pytest.mark.parametrize("part", ["outer product mean", "pair-weighted averaging"])
def test_the_msa_layers_keep_full_precision_where_the_model_asks_for_it(part):
    _, call = build("boltz", part)
    expected = call()
    with _patch.patch_model("boltz"):
        assert relative_error(call(), expected) < 1e-6
    assert _ledger.entries.replaced == {part: 1}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_forks_verdicts_are_reached_once_and_travel_in_a_bundle(monkeypatch, tmp_path, dtype):
    block, call = pair_block("protenix")
    z, mask = (tensor.to(dtype) for tensor in pair_inputs())
    block.to(dtype)
    monkeypatch.setattr(probes, "_probe", probe := mock.Mock(wraps=probes._probe))
    monkeypatch.setattr(_runtime, "_runtimes", list(_runtime._runtimes))

    def probes_of_a_job(**places):
        attnjit.configure(**places, on_miss="block")
        layers.forget()
        probe.reset_mock()
        with unknown(lambda name: name.endswith("triangular")):
            error = error_of_update("protenix", call, z, mask)
        assert error < (TF32_BOUND if dtype == torch.float32 else 2e-2)
        return probe.call_count

    assert probes_of_a_job(cache_dir=tmp_path / "first") == 3
    assert probes_of_a_job(cache_dir=tmp_path / "first") == 0
    command = Path(mock_gpu.MOCKS).parent / "bin/attnjit", "bundle", "export"
    subprocess.run(
        [*command, tmp_path / "all.bundle"],
        env={"ATTNJIT_CACHE_DIR": tmp_path / "first"},
        check=True,
    )
    assert probes_of_a_job(cache_dir=tmp_path / "second", bundles=tmp_path / "all.bundle") == 0
    assert _ledger.entries.replaced == {"pair block": 3}
