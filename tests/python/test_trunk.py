"""The pair biases, MSA layers and template embedders of the real packages, on stand-ins."""

from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")

from torch.multiprocessing.reductions import StorageWeakRef

import attnjit
import plain_kernels
from attnjit import _ledger, _patch
from attnjit.torch import _measure, _operators
from attnjit.torch._measure import relative_error
from attnjit.torch._patching import race
from real_models import hard_job, load, randomised, reasons
from trunk_layers import LAYERS, build

each_layer = pytest.mark.parametrize(("package", "part"), LAYERS)
each_kernel = pytest.mark.parametrize(
    ("package", "part"), [layer for layer in LAYERS if layer[1] != "templates"]
)


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    with torch.no_grad():
        yield plain_kernels.stand_in(monkeypatch)


def outcome(call):
    """Its result, and the next random number."""
    torch.manual_seed(1)
    return call(), torch.rand(1)


def patched_error(package, call, **options):
    expected = outcome(call)
    with _patch.patch_model(package, "tf32", **options):
        return relative_error(outcome(call), expected)


@each_layer
def test_a_layer_gives_the_models_own_result_and_random_numbers(package, part):
    assert patched_error(package, build(package, part)[1], verify=True) < 1e-5
    assert _ledger.entries.replaced[part] and not _ledger.entries.kept
    checks = [check for check in _ledger.entries.checks if check.part == part]
    assert checks and all(check.error <= check.bound for check in checks)


@each_layer
@pytest.mark.one_case_on_older_pytorch
def test_a_hook_on_any_submodule_counts(package, part):
    layer, call = build(package, part)
    leaves = [module for module in layer.modules() if not list(module.children())]
    # A long stack's other layers are those of the pair block.
    leaves = leaves if len(leaves) < 30 else leaves[:11] + leaves[-15:]

    def hooked(leaf):
        with leaf.register_forward_hook(lambda _, x, out: out / 2):
            return outcome(call)

    expected = list(map(hooked, leaves))
    with _patch.patch_model(package, "tf32"):
        for leaf, own in zip(leaves, expected, strict=True):
            assert relative_error(hooked(leaf), own) < 1e-5, leaf


@each_layer
def test_a_part_can_be_kept_by_name(package, part):
    _, call = build(package, part)
    with attnjit.patch(precision="tf32", keep=part, quiet=True):
        call()
    assert part not in _ledger.entries.replaced and reasons(part) == _ledger.ASKED


@each_kernel
def test_a_layer_whose_kernels_fail_gives_the_models_own_result(monkeypatch, package, part):
    run = _operators.run

    def run_out_of_memory(operation, *arguments):
        if operation == {"MSA block": "outer_product_mean", "single block": "single_block"}.get(
            part, operation
        ):
            raise torch.cuda.OutOfMemoryError("HIP out of memory. Tried to allocate 9 GiB")
        return run(operation, *arguments)

    monkeypatch.setattr(_operators, "run", run_out_of_memory)
    assert patched_error(package, build(package, part)[1]) < 1e-5
    assert reasons(part) == "OutOfMemoryError: HIP out of memory"


@each_layer
def test_a_layer_that_needs_gradients_has_the_models_own(package, part):
    layer, call = build(package, part)

    def gradients():
        results = call()
        loss = sum(x.square().sum() for x in (results if isinstance(results, tuple) else [results]))
        found = torch.autograd.grad(loss, list(layer.parameters()), allow_unused=True)
        return torch.cat([gradient.flatten() for gradient in found if gradient is not None])

    with torch.enable_grad():
        assert patched_error(package, gradients) < 1e-4
    assert part not in _ledger.entries.replaced


@pytest.mark.parametrize("part", ["outer product mean", "pair-weighted averaging"])
def test_keeping_a_layer_of_boltzs_msa_block_keeps_the_block(calls, part):
    with attnjit.patch(precision="tf32", keep=part, quiet=True):
        build("boltz", "MSA block")[1]()
    assert calls["outer_product_mean"] + calls["pair_weighted_average"] == 1


@pytest.mark.parametrize(("package", "stacks"), [("openfold3", 3), ("protenix", 3), ("boltz", 0)])
def test_equal_templates_run_once_and_masked_ones_not_at_all(calls, monkeypatch, package, stacks):
    monkeypatch.setattr("attnjit._models.openfold3.templates._PAIRS_TOGETHER", 1)
    _, call = build(package, "templates")
    patched_error(package, call)  # in which OpenFold3 tunes its chunks
    calls.clear()
    assert patched_error(package, call) < 1e-5
    assert calls["transition"] == 2 * stacks


def test_boltz_runs_a_template_that_is_not_masked():
    model = load("boltz2", "cpu")
    features, layer = hard_job(model, 7), build("boltz", "templates")[0]
    features["template_mask"][..., 1] = 1
    z, mask = torch.randn(1, 10, 10, 128), torch.ones(1, 10, 10)
    assert layer(z, features, mask).any()
    assert patched_error("boltz", lambda: layer(z, features, mask)) < 1e-5


@pytest.mark.parametrize("trimuls_first", [True, False])
@pytest.mark.parametrize("failing", [1, 3, None])
def test_openfold3s_template_block_adds_each_update_once(monkeypatch, trimuls_first, failing):
    block = build("openfold3", "templates")[0].template_pair_stack.blocks[0]
    block.tri_mul_first = trimuls_first
    t, mask = torch.randn(1, 2, 6, 6, 64), (torch.rand(1, 2, 6, 6) < 0.8).float()
    run, launched = _operators.run, []

    def run_until_failing(*arguments):
        if len(launched) == failing:
            raise torch.cuda.OutOfMemoryError("HIP out of memory")
        launched.append(None)
        return run(*arguments)

    monkeypatch.setattr(_operators, "run", run_until_failing)
    assert patched_error("openfold3", lambda: block(t.clone(), mask, inplace_safe=True)) < 1e-5
    assert len(launched) == (failing or 5)


@pytest.mark.parametrize(("samples", "cutoff"), [(1, 0), (2, 750)])
def test_openfold3s_confidence_with_all_samples_at_once(samples, cutoff):
    _, call = build("openfold3", "confidence", samples=samples, cutoff=cutoff)
    assert patched_error("openfold3", call) < 1e-5
    assert _ledger.entries.replaced["confidence"]


def test_openfold3s_confidence_holds_one_samples_pair_tensor_at_a_time():
    layer, call = build("openfold3", "confidence")
    tensors, alive = [], []

    def note(_, arguments):
        alive.append(sum(not tensor.expired() for tensor in tensors))
        tensors.append(StorageWeakRef(arguments[1].untyped_storage()))

    with layer.pairformer_embedding.pairformer_stack.register_forward_pre_hook(note):
        with _patch.patch_model("openfold3", "tf32"):
            call()
    assert alive == [0, 0, 0] and _ledger.entries.replaced["confidence"] == 4


def new_parameter(layer):
    layer.weight = torch.nn.Parameter(layer.weight / 2)


def other_memory(layer):
    layer.weight.data = layer.weight.data / 2


def other_layout(layer):
    layer.weight.data = layer.weight.data.T


def new_bias(layer):
    layer.bias = torch.nn.Parameter(torch.ones(len(layer.weight)))


def other_setting(layer):
    layer.eps = 0.5


@pytest.mark.parametrize(
    ("path", "change"),
    [
        *(
            (path, change)
            for path in ("pair_stack.tri_att_end.mha.linear_v", "attn_pair_bias.mha.linear_v")
            for change in (new_parameter, other_memory, other_layout, new_bias)
        ),
        ("pair_stack.pair_transition.layer_norm", other_setting),
        ("single_transition.layer_norm", other_setting),
    ],
)
def test_a_change_between_two_calls_of_a_block_counts(monkeypatch, path, change):
    def run_on_what_was_described(operation, arguments, precision):
        """A kernel sees a fixed tensor's memory and layout as they were when it was described."""
        return run(operation, arguments | getattr(arguments, "fixed", nothing).described, precision)

    def describe(self, arguments):
        fix(self, arguments)
        self.described = {name: v.data for name, v in arguments.items() if torch.is_tensor(v)}

    run, fix, nothing = _operators.run, _operators.Fixed.__init__, SimpleNamespace(described={})
    monkeypatch.setattr(_operators, "run", run_on_what_was_described)
    monkeypatch.setattr(_operators.Fixed, "__init__", describe)
    block, call = build("openfold3", "single block")
    with _patch.patch_model("openfold3", "tf32"):
        before = call()
        change(block.get_submodule(path))
        found = call()
    assert relative_error(found, call()) < 1e-5 < relative_error(found, before)


def test_a_layer_with_a_bias_or_an_unusual_width_says_so():
    from openfold3.core.model.layers.outer_product_mean import OuterProductMean

    m, narrow, biased = (
        torch.randn(1, 3, 4, 64),
        OuterProductMean(64, 32, 8),
        OuterProductMean(64, 32, 32),
    )
    biased.linear_2.bias = torch.nn.Parameter(torch.ones(32))
    for layer in map(randomised, (narrow, biased)):
        assert patched_error("openfold3", lambda layer=layer: layer(m)) == 0
    assert "hidden" in reasons("outer product mean") and "a bias" in reasons("outer product mean")


@pytest.mark.parametrize(("seconds", "is_replaced"), [(0.01, True), (0.02, False)])
def test_a_slow_layer_gives_way_after_a_race_on_its_first_tokens(
    calls, monkeypatch, races, seconds, is_replaced
):
    _, call = build("openfold3", "outer product mean")
    rivals_shapes = set()

    def timed(function, _):
        before = calls.total()
        result = function()
        if calls.total() > before:
            return result, seconds
        rivals_shapes.add(result.shape)
        return result, 0.01

    monkeypatch.setattr(_measure, "timed", timed)
    monkeypatch.setattr(race, "_LAYER_TOKENS", 4)
    assert patched_error("openfold3", call) < 1e-5
    assert ("outer product mean" in _ledger.entries.replaced) == is_replaced
    assert rivals_shapes == {(2, 4, 4, 32)}


def test_the_benchmarks_timing_of_stages_keeps_no_part():
    from models import stages

    model = load("openfold3", "cpu")
    with _patch.patch_model("openfold3", "tf32"), stages.timed(model) as seconds:
        model.predict(model.features(5), recycles=0, steps=2, samples=1)
    assert len(seconds) == len(model.stages) and not _ledger.entries.kept
