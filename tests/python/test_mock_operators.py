"""The operators that are made from the schemas, with the wave simulator behind the mock HIP driver.

The package has no line about `channel_affine`. The driver stays loaded: run this file on its own.
"""

import pytest

torch = pytest.importorskip("torch")

import attnjit
import mock_gpu
from attnjit import _runtime
from attnjit.torch import _launch, _operators, attention, ops, transition, trimul
from pair_reference import exact_update, make_weights

pytestmark = pytest.mark.skipif(not mock_gpu.MOCKS, reason="needs ATTNJIT_TEST_MOCKS")

BF16 = torch.bfloat16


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
    torch.manual_seed(0)
    with torch.no_grad():
        yield gpu
    torch.compiler.reset()
    assert not gpu.faults


def inputs(*batch):
    return {"x": torch.randn(*batch, 12), "weight": torch.randn(12), "bias": torch.randn(12)}


def affine(x, weight, bias, gain=1):
    return gain * (x * weight + bias)


def test_a_new_operation_is_callable_at_ever_new_addresses():
    calls = [inputs(3, 5) for _ in range(3)]
    for given, found in [(given, ops.channel_affine(**given, gain=-2)) for given in calls]:
        torch.testing.assert_close(found, affine(**given, gain=-2))
    given = calls[0] | {"bias": None}
    torch.testing.assert_close(ops.channel_affine(**given), given["x"] * given["weight"])
    assert ops.channel_affine(**inputs(0, 5)).shape == (0, 5, 12)


@pytest.mark.parametrize("layout", ["dense", "transposed", "off by one"])
def test_an_output_goes_where_the_caller_says_whatever_its_layout(layout):
    def place(tensor):
        if layout == "off by one":
            return torch.empty(tensor.numel() + 1)[1:].view_as(tensor).copy_(tensor)
        return tensor.mT.contiguous().mT if layout == "transposed" else tensor.clone()

    given = inputs(7)
    x, out, expected = place(given["x"]), place(torch.zeros(7, 12)), affine(**given)
    assert ops.channel_affine(**given | {"x": x}, out=out) is out
    torch.testing.assert_close((x, out), (given["x"], expected))
    version = x._version
    assert ops.channel_affine(**given | {"x": x}, out=x) is x
    torch.testing.assert_close(x, expected)
    assert x._version > version


@pytest.mark.parametrize("in_place", [False, True])
def test_a_compiled_graph_holds_it_for_any_length(in_place):
    def twice(x, weight, bias):
        y = ops.channel_affine(x=x, weight=weight, bias=bias, out=x if in_place else None)
        return ops.channel_affine(x=y + 1, weight=weight, bias=bias, gain=3)

    compiled = torch.compile(twice, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for rows in (5, 9):
            given = inputs(rows)
            x, first = given["x"].clone(), affine(**given)
            found = compiled(**given)
            torch.testing.assert_close(found, affine(**given | {"x": first + 1}, gain=3))
            torch.testing.assert_close(given["x"], first if in_place else x)


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_an_optional_output_is_allocated_beside_a_supplied_one(compiled):
    def attend(q, k, out):
        return ops.attention(q=q, k=k, v=k, lse=True, out=out)[1]

    attend = torch.compile(attend, fullgraph=True, backend="aot_eager") if compiled else attend
    q, k, out = (torch.randn(2, length, 16).to(BF16) for length in (5, 9, 5))
    lse, expected = attend(q, k, out), attention(q, k, k, return_lse=True)
    assert torch.equal(out, expected[0]) and torch.equal(lse, expected[1])


def test_a_gradient_is_refused_and_not_dropped():
    given = inputs(2)
    given["bias"].requires_grad_()
    ops.channel_affine(**given)
    with torch.enable_grad(), pytest.raises(RuntimeError, match="no gradients"):
        ops.channel_affine(**given)


def test_bad_arguments_are_refused_by_name(simulated):
    for changes, kind, cause in (
        ({"wieght": torch.ones(12)}, TypeError, "no argument named 'wieght'"),
        ({"gain": torch.ones(())}, TypeError, "gain is a Tensor, but must be a number"),
        ({"bias": 1.0}, TypeError, "bias is a float, but must be a tensor"),
        ({"gain": 0}, ValueError, "gain is 0; leave it out for 1"),
        ({"weight": None}, attnjit.Error, "weight is missing"),
        ({"weight": torch.ones(13)}, attnjit.Error, r"weight has the shape \[13\]"),
        ({"weight": torch.ones(12).double()}, TypeError, "weight is torch.float64"),
        ({"out": torch.ones(3, 12)}, attnjit.Error, r"out has the shape \[3, 12\]"),
    ):
        with pytest.raises(kind, match=cause) as raised:
            ops.channel_affine(**inputs(2) | changes)
        assert ops.channel_affine.refusal(**inputs(2) | changes) == str(raised.value)
    assert ops.channel_affine.refusal(**inputs(2)) is None
    assert not simulated.launches


def test_a_question_about_sizes_is_answered_in_a_compiled_graph_too():
    def add_if_supported(x):
        refusal = _operators.size_refusal("trimul", channels=x.shape[0], hidden=64)
        return x + (1 if refusal is None else 0)

    compiled = torch.compile(add_if_supported, fullgraph=True, dynamic=True, backend="eager")
    assert [compiled(torch.zeros(size)).sum() for size in (64, 80, 128)] == [64, 0, 128]


def test_held_weights_stay_as_they_were_packed_and_others_are_read_anew():
    x, weights = torch.randn(5, 5, 64).to(BF16), make_weights("transition", "cpu", 64, 64)
    shape, dtype = ops.pack_transition.output_shape("packed_weights", **weights)
    held = torch.empty((3, *shape), dtype=dtype)[1]
    assert ops.pack_transition(**weights, packed_weights=held) is held
    before = transition(x, **weights)
    weights["out_weight"] *= 2
    assert torch.equal(ops.transition(x=x, packed_weights=held), before)
    assert torch.equal(transition(x, **weights), 2 * before)


@pytest.mark.parametrize(
    ("bias_batch", "mask_batch"),
    [((2, 1, 3), (2, 4, 1)), ((1, 2, 3), (4, 2, 1)), ((4, 2, 3), (4, 1, 1)), ((), (4, 1, 3))],
)
def test_a_packed_bias_serves_however_the_batch_is_broadcast(bias_batch, mask_batch):
    batch = torch.broadcast_shapes(bias_batch, mask_batch)
    q, k = (torch.randn(*batch, 2, length, 16).to(BF16) for length in (3, 5))
    bias = torch.randn(*bias_batch, 3, 5, 2).to(BF16).movedim(-1, -3)
    mask = torch.rand(*mask_batch, 1, 1, 5) < 0.8
    found = ops.attention(q=q, k=k, v=k, mask=mask, packed_bias=ops.pack_bias(bias=bias))
    assert torch.equal(found, attention(q, k, k, bias, mask))


@pytest.mark.parametrize("is_small", [False, True])
def test_trimul_leaves_its_product_to_pytorch_unless_it_is_small(simulated, monkeypatch, is_small):
    if not is_small:
        monkeypatch.setattr("attnjit.torch._launch._SMALL_PRODUCTS", 0)
    x, weights = torch.randn(2, 5, 5, 64).to(BF16), make_weights("outgoing", "cpu", 64, 64)
    mask = torch.rand(2, 5, 5) < 0.8
    found = trimul(x, mask, **weights)
    expected = torch.stack([exact_update("outgoing", x[i], mask[i], weights) for i in range(2)])
    assert (found - expected).norm() < 4e-3 * expected.norm()
    assert any("product" in launch.kernel for launch in simulated.launches) == is_small


def test_a_value_is_found_under_its_name_and_key_alone():
    device, longest = _launch.device_of(torch.empty(1)), "x" * 1023
    for value in "first", longest:
        _runtime.put_value(device, "name", "key", value)
    assert _runtime.find_value(device, "name", "key") == longest
    assert _runtime.find_value(device, "name", "other") is None
    assert _runtime.find_value(device, "other", "key") is None
    for value in "", longest + "x":
        with pytest.raises(attnjit.Error, match="it must have 1 to 1023"):
            _runtime.put_value(device, "name", "key", value)
