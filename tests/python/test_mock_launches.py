"""What attnjit.torch launches on the mock drivers, which stay loaded: run this file on its own."""

import ctypes
import gc
import importlib
from pathlib import Path
from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")

from torch.utils._python_dispatch import TorchDispatchMode

import attnjit
import mock_gpu
from attnjit import _library, _runtime
from attnjit.torch import _launch, attention, cuequivariance, openfold3, prepare
from pair_reference import apply, make_weights
from reference import BF16, FP32, make

pytestmark = pytest.mark.skipif(not mock_gpu.MOCKS, reason="needs ATTNJIT_TEST_MOCKS")


@pytest.fixture(scope="module")
def drivers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mocks") / "lib"
    drivers = mock_gpu.install(folder)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("ATTNJIT_CUDA_PATH", str(folder))
        attnjit.configure(cache_dir=folder.parent / "cache", on_miss="block")
        yield drivers


def start(drivers, monkeypatch, platform, private):
    gpu = mock_gpu.MockGpu(drivers)
    gpu.platform, gpu.private = platform, private
    gpu.stand_in(monkeypatch, platform, private)
    yield gpu
    for driver in drivers:
        driver.mock_observe(None)
    monkeypatch.undo()
    importlib.reload(_launch)
    torch.compiler.reset()
    assert not gpu.allocated


@pytest.fixture(params=["hip all", "cuda all", "hip no-cuda", "cuda none"])
def mock(request, drivers, monkeypatch):
    yield from start(drivers, monkeypatch, *request.param.split())


@pytest.fixture(params=["all", "no-cuda"])
def amd(request, drivers, monkeypatch):
    yield from start(drivers, monkeypatch, "hip", request.param)


class AttentionStruct(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_size_t),
        *(
            (n, ctypes.c_void_p)
            for n in ("q", "k", "v", "bias", "mask", "gate", "out", "lse", "stats")
        ),
        ("scale", ctypes.c_double),
        ("precision", ctypes.c_int),
        *((f"grad_{name}", ctypes.c_void_p) for name in ("out", "q", "k", "v", "bias", "gate")),
    )


def launched_by_c(gpu, scale=0.0, precision=0, **tensors):
    """What attnjit_run launches for these tensors. The package does not call that function."""
    views = {}
    for name, t in tensors.items():
        sizes = ctypes.c_int64 * t.ndim
        device = {"hip": 10, "cuda": 2}[gpu.platform], gpu.tensors_device
        dtype = 4 if t.dtype == BF16 else 2, 8 * t.element_size(), 1
        layout = sizes(*t.shape), sizes(*t.stride())
        views[name] = _library.DLTensor(t.data_ptr(), *device, t.ndim, *dtype, *layout)
    fields = {name: ctypes.addressof(view) for name, view in views.items()}
    call = AttentionStruct(
        ctypes.sizeof(AttentionStruct), scale=scale, precision=precision, **fields
    )
    memory = ctypes.c_void_p(gpu.WORKSPACE), ctypes.c_size_t(1 << 40)
    stream = ctypes.c_void_p(gpu.streams[gpu.tensors_device])
    run = _library._library.attnjit_run
    _library.check(run(_runtime._runtime(), ctypes.byref(call), *memory, stream))
    return gpu.take_launches()


def names(launches):
    return " ".join(launch.kernel for launch in launches)


def test_each_call_has_its_own_addresses_stream_and_workspace(mock):
    calls = [make("cpu", leading=(1, 16), queries=40) for _ in range(3)]
    for number, x in enumerate(calls):
        mock.streams[0] = stream = 0x7000 + 16 * number
        out = attention(**x, scale=0.25)
        launches = mock.take_launches()
        assert "attnjit_forward_bf16" in names(launches) and "_q40_k40" in names(launches)
        assert {(launch.stream, launch.device) for launch in launches} == {(stream, 0)}
        assert all(launches[-1].holds(t.data_ptr()) for t in (*x.values(), out))
        assert launches == launched_by_c(mock, 0.25, **x, out=out)
        assert (out.shape, out.stride(), out.dtype) == (x["q"].shape, x["q"].stride(), BF16)
        assert mock.allocations[number][1:] == (stream, 0) and not mock.allocated
        gc.collect()  # a kept call must own the memory that its struct points to


def test_private_functions_are_preferred_and_pytorch_declares_them(mock):
    attention(**make("cpu"))
    private = set(mock.private_functions())
    assert len(mock.used) == 4 and (mock.used == private) == (mock.private == "all")
    declared = (Path(torch.__file__).parent / "_C/__init__.pyi").read_text()
    assert all(f"def {name}(" in declared for name in private)


def test_a_plain_call_skips_the_dispatcher_only_if_pytorch_can_say_that_it_is_plain(mock):
    x = make("cpu")
    with torch.autograd.profiler.profile() as profile:
        attention(**x)
    dispatched = "attnjit::attention" in [event.name for event in profile.function_events]
    assert dispatched == (mock.private == "none")


def test_a_dispatch_mode_sees_the_operator(mock):
    seen = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **(kwargs or {}))

    x = make("cpu")
    with Recorder():
        out = attention(**x)
    assert seen == [torch.ops.attnjit.attention.default]
    assert mock.take_launches() == launched_by_c(mock, **x, out=out)


def test_calls_that_differ_in_one_thing_do_not_share_a_layout(mock):
    x = make("cpu", FP32)
    changes = [{}, {"scale": 0.5}, {"precision": "bf16"}, {"k": x["k"].contiguous()}]
    changes += [{"bias": x["bias"].to(BF16)}, {"bias": None}, {"bias": x["mask"], "mask": None}]
    for change in changes:
        out = attention(**x | change)
        given = {name: value for name, value in (x | change).items() if value is not None}
        given["precision"] = int("precision" in change)
        assert mock.take_launches() == launched_by_c(mock, **given, out=out), list(change)


def test_a_drop_in_passes_its_tensors_with_the_heads_inside(mock):
    q, k, v, bias, mask, _ = make("cpu").values()
    out = openfold3.TritonEvoformer(*(t.transpose(2, 3) for t in (q, k, v)), mask, bias)
    assert out.is_contiguous()
    tensors = dict(q=q, k=k, v=v, bias=bias, mask=mask, out=out.transpose(2, 3))
    assert mock.take_launches() == launched_by_c(mock, **tensors)


def test_autocast_chooses_the_kernel(mock):
    with torch.autocast("cpu", BF16):
        attention(**make("cpu", FP32))
    assert "attnjit_forward_bf16" in names(mock.take_launches())


def test_the_backward_pass_gets_what_the_forward_pass_wrote(mock):
    x = make("cpu")
    leaves = {name: t.requires_grad_() for name, t in x.items() if name != "mask"}
    out, lse = attention(**x, return_lse=True)
    stats = out.grad_fn.saved_tensors[-1]
    assert mock.take_launches() == launched_by_c(mock, **x, out=out, lse=lse, stats=stats)

    grad_out = torch.randn_like(out)
    found = torch.autograd.grad(out, list(leaves.values()), grad_out)
    gradients = {f"grad_{name}": t for name, t in zip(leaves, found, strict=True)}
    launches = mock.take_launches()
    assert "attnjit_backward" in names(launches)
    assert launches == launched_by_c(
        mock, **x, out=out, stats=stats, grad_out=grad_out, **gradients
    )


def test_a_compiled_call_launches_the_same(mock):
    x = make("cpu")
    out = torch.compile(attention, fullgraph=True, backend="aot_eager")(**x)
    assert mock.take_launches() == launched_by_c(mock, **x, out=out)


def test_tensors_of_another_device_get_its_stream_and_its_memory(amd):
    amd.tensors_device = 1
    x = make("cpu")
    out = attention(**x)
    launches = amd.take_launches()
    assert {(launch.stream, launch.device) for launch in launches} == {(amd.streams[1], 1)}
    assert launches == launched_by_c(amd, **x, out=out)
    assert amd.allocations[0][1:] == (amd.streams[1], 1) and amd.current_device == 0


def test_prepare_loads_all_that_the_call_needs_and_launches_nothing(amd):
    x = make("cpu", queries=50 + len(amd.private))
    before = attnjit.counters().loaded_modules
    prepare(**x)
    loaded = attnjit.counters().loaded_modules
    assert loaded > before and not amd.launches and not amd.allocations
    attention(**x)
    assert attnjit.counters().loaded_modules == loaded and amd.launches


def test_a_refused_call_frees_its_workspace(amd):
    x = make("cpu")
    amd.WORKSPACE = x["q"].data_ptr()
    with pytest.raises(attnjit.Error, match="the workspace is at the address of q"):
        attention(**x)
    assert amd.allocations and not amd.allocated and not amd.launches


def test_bad_tensors_and_unknown_names_are_named(amd):
    x = make("cpu")
    with pytest.raises(ValueError, match="mask is on meta, but q is on cpu"):
        attention(**x | {"mask": x["mask"].to("meta")})
    with pytest.raises(TypeError, match=r"bias is torch\.float64"):
        attention(**x | {"bias": x["bias"].double()})
    with pytest.raises(attnjit.Error, match="unknown operation 'other'"):
        _launch.launch("other", ("q",), [x["q"]], (), "full")
    with pytest.raises(attnjit.Error, match="no scalar named 'eps'"):
        _launch.launch("attention", ("q",), [x["q"]], (("eps", 1.0),), "full")


def attention_layer():
    module = pytest.importorskip("openfold3.core.model.primitives.attention")
    return module.Attention(64, 64, 64, c_hidden=32, no_heads=2, gating=False)


@pytest.fixture
def precision_of(drivers, monkeypatch):
    """Runs a function of one float32 tensor, and says which precision's kernels it launched."""
    pytest.importorskip("openfold3")
    attnjit.patch(quiet=True).undo()  # imports the models while PyTorch is still itself
    for gpu in start(drivers, monkeypatch, "hip", "all"):
        x = torch.randn(1, 3, 24, 64)
        q = x.unflatten(-1, (2, 32)).transpose(-2, -3)
        tensors = dict(q=q, k=q, v=q, out=torch.empty_like(q))
        known = {
            names(launched_by_c(gpu, precision=code, **tensors)): name
            for code, name in enumerate(["full", "bf16", "tf32"])
        }
        assert len(known) == 3

        def run(function, gpu=gpu, x=x, known=known):
            with torch.no_grad():
                function(x)
            return known[names(gpu.take_launches())]

        yield run
    if HAS_NAMED_PRECISION:
        torch.backends.fp32_precision = "none"


MATMUL = torch.backends.cuda.matmul
HAS_NAMED_PRECISION = hasattr(MATMUL, "fp32_precision")
WAYS_TO_ALLOW_TF32 = {
    "level": lambda on: torch.set_float32_matmul_precision("high" if on else "highest"),
    "flag": lambda on: setattr(MATMUL, "allow_tf32", on),
    "name": lambda on: setattr(MATMUL, "fp32_precision", "tf32" if on else "ieee"),
}


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("way", WAYS_TO_ALLOW_TF32)
def test_a_patched_layer_follows_pytorchs_precision_at_each_call(precision_of, way, compiled):
    if way == "name" and not HAS_NAMED_PRECISION:
        pytest.skip("needs PyTorch 2.9")
    with attnjit.patch(quiet=True):
        layer = attention_layer()
        if compiled:
            layer = torch.compile(layer, fullgraph=True, backend="aot_eager")
        for allowed in (False, True, False):
            WAYS_TO_ALLOW_TF32[way](allowed)
            assert precision_of(lambda x: layer(x, x)) == ("tf32" if allowed else "full")


@pytest.mark.parametrize(
    ("given", "setting", "usual", "high"),
    [
        (None, "high", "tf32", "tf32"),
        ("full", "high", "full", "full"),
        ("tf32", "highest", "tf32", "tf32"),
        ("bf16", "highest", "bf16", "full"),
        ("bf16", "high", "bf16", "tf32"),
    ],
)
def test_a_named_precision_wins_but_never_rounds_a_high_precision_call_to_bf16(
    precision_of, given, setting, usual, high
):
    torch.set_float32_matmul_precision(setting)
    with attnjit.patch(precision=given, quiet=True):
        assert precision_of(lambda x: attention_layer()(x, x)) == usual
        assert precision_of(lambda x: attention_layer()(x, x, use_high_precision=True)) == high


def test_a_model_that_asks_for_tf32_gets_it_where_pytorch_has_none(precision_of, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "6.3")
    monkeypatch.setattr(torch.cuda, "is_tf32_supported", lambda: False, raising=False)
    torch.set_float32_matmul_precision("high")
    # As ROCm's PyTorch 2.7 answers.
    monkeypatch.setattr(torch.backends.cuda, "matmul", SimpleNamespace(allow_tf32=False))
    with attnjit.patch(quiet=True):
        assert precision_of(lambda x: attention_layer()(x, x)) == "tf32"


def test_drop_ins_follow_pytorchs_precision_as_their_peers_do(amd):
    q, k, v, bias, mask, _ = make("cpu", FP32).values()
    torch.set_float32_matmul_precision("high")
    out = openfold3.TritonEvoformer(*(t.transpose(2, 3) for t in (q, k, v)), mask, bias)
    tensors = dict(q=q, k=k, v=v, bias=bias, precision=2)
    assert amd.take_launches() == launched_by_c(amd, **tensors, mask=mask, out=out.transpose(2, 3))
    out = cuequivariance.triangle_attention(q, k, v, bias)
    assert amd.take_launches() == launched_by_c(amd, **tensors, out=out)


PAIR_KERNELS = {
    "ending": ["measure", "pack", "project", "pack", "forward", "update"],
    "incoming": ["measure", "pack", "factors", "product", "update"],
    "transition": ["measure", "pack", "apply"],
}


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", PAIR_KERNELS)
def test_a_pair_layer_in_place_follows_its_tensors_from_call_to_call(amd, name, compiled):
    def layer(x, weights):
        return apply(name, x, None, weights, residual=True, inplace=True)

    layer = torch.compile(layer, fullgraph=True, backend="eager") if compiled else layer
    calls = [(torch.zeros(20, 20, 128, dtype=BF16), make_weights(name, "cpu")) for _ in range(2)]
    for x, weights in calls:
        assert layer(x, weights) is x
        launches = amd.take_launches()
        for launch, role in zip(launches, PAIR_KERNELS[name], strict=True):
            assert role in launch.kernel.split("_")
        assert launches[0].holds(weights["out_weight"].data_ptr())
        assert launches[-1].holds(x.data_ptr())


def test_a_pair_layer_refuses_bad_tensors_by_name(amd):
    x, weights = torch.zeros(4, 4, 128, dtype=BF16), make_weights("starting", "cpu")
    for message, bad_x, mask, changes in (
        ("channels is 80", x[..., :80], None, {}),
        (r"x has the shape \[3, 4, 128\]", x[:3], None, {}),
        (r"mask has the shape \[3\]", x, torch.ones(3), {}),
        (r"k_weight has the shape \[64, 128\]", x, None, {"k_weight": torch.zeros(64, 128)}),
        ("head_dim, a multiple of 3", x, None, {"bias_weight": torch.zeros(3, 128)}),
    ):
        with pytest.raises(attnjit.Error, match=message):
            apply("starting", bad_x, mask, weights | changes)
    assert apply("starting", x[:0, :0], None, weights).shape == (0, 0, 128)
    assert not amd.take_launches()
