import pytest

torch = pytest.importorskip("torch")

from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import attnjit.torch
from attnjit.torch import attention
from reference import BF16, FP32, error, gradients, make

LAYOUTS = {
    "model": lambda t: t,
    "contiguous": lambda t: t.contiguous(),
    "permuted": lambda t: t.permute(3, 1, 0, 2, 4).contiguous().permute(2, 1, 3, 0, 4),
    "sliced": lambda t: torch.cat([t, t], -1)[..., : t.shape[-1]],
}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def operator_inputs(device, layout, training):
    x = make(device)
    return [
        LAYOUTS[layout](t).detach().requires_grad_(training and n != "mask") for n, t in x.items()
    ]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("training", [False, True], ids=["inference", "training"])
def test_opcheck(gpu, layout, training):
    arguments = (*operator_inputs(gpu, layout, training), 0.0, "full", not training, training, "")
    torch.library.opcheck(torch.ops.attnjit.attention.default, arguments)


@pytest.mark.parametrize("layout", ["model", "permuted"])
def test_opcheck_of_the_backward_operator(gpu, layout):
    inputs = operator_inputs(gpu, layout, False)
    out, _, stats = torch.ops.attnjit.attention(*inputs, 0.0, "full", False, True, "")
    arguments = (torch.randn_like(out), *inputs, out, stats, 0.0, "full", True, "")
    torch.library.opcheck(torch.ops.attnjit.attention_backward.default, arguments)


@pytest.mark.parametrize("with_stats", [False, True])
def test_the_operators_declare_their_inputs_strides_without_a_gpu(with_stats):
    inputs = operator_inputs("meta", "permuted", True)
    out, lse, _ = torch.ops.attnjit.attention(*inputs, 0.0, "full", True, with_stats, "")
    assert (out.stride(), lse.shape, lse.requires_grad) == (
        inputs[0].stride(),
        (2, 3, 4, 76),
        False,
    )
    leaves = [t for t in inputs if t.requires_grad]
    for leaf, gradient in zip(leaves, torch.autograd.grad(out.sum(), leaves), strict=True):
        assert (gradient.shape, gradient.stride()) == (leaf.shape, torch.empty_like(leaf).stride())


def compiled(function, device, **options):
    # Inductor's CPU kernels take long to build and have nothing of ours in them.
    backend = "aot_eager" if device == "cpu" else "inductor"
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def layer(q, k, v, bias, mask, gate):
    """Exact operations on both sides, which read the result through its declared strides."""
    return attention(q * 2, k, v, bias, mask, gate=gate).transpose(-2, -3).flatten(-2) * 2


def test_compiles_with_no_graph_break_and_any_length(device):
    function = compiled(layer, device, dynamic=True)
    x = make(device)
    assert torch.equal(function(**x), layer(**x))
    x = make(device, queries=41)
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert torch.equal(function(**x), layer(**x))


@pytest.mark.parametrize("checkpointed", [False, True], ids=["plain", "checkpointed"])
def test_compiled_training_gives_the_eager_gradients(gpu, checkpointed):
    def step(**x):
        return checkpoint(layer, *x.values(), use_reentrant=False) if checkpointed else layer(**x)

    x = make(gpu)
    grad_out = torch.randn_like(layer(**x))
    ours = gradients(compiled(step, gpu), x, grad_out)
    for name, expected in gradients(layer, x, grad_out).items():
        assert torch.equal(ours[name], expected), name


def test_compiles_under_autocast(gpu):
    x = make(gpu, FP32)
    with torch.autocast(x["q"].device.type, BF16):
        out, expected = compiled(layer, gpu)(**x), layer(**x)
    assert out.dtype == BF16
    assert torch.equal(out, expected)


def test_compiles_to_a_cuda_graph(gpu):
    function = compiled(layer, gpu, mode="reduce-overhead")
    for _ in range(4):
        x = make(gpu)
        assert torch.equal(function(**x), layer(**x))


def test_the_drop_ins_compile(device):
    def all_four(q, k, v, bias, mask):
        packed = [t.transpose(2, 3) for t in (q, k, v)]
        by_head = [t.transpose(1, 2) for t in (q, k, v)]
        return (
            attnjit.torch.openfold3.TritonEvoformer(*packed, mask, bias),
            attnjit.torch.deepspeed.DS4Sci_EvoformerAttention(*packed, [mask, bias]),
            attnjit.torch.cuequivariance.triangle_attention(q, k, v, bias, mask == 0),
            attnjit.torch.trifast.triangle_attention(*by_head, bias[:, 0], mask[:, :, 0, 0] < 0),
        )

    inputs = list(make(device).values())[:5]
    for out, expected in zip(compiled(all_four, device)(*inputs), all_four(*inputs), strict=True):
        assert error(out, expected) == 0


def test_a_dispatch_mode_sees_the_operator(gpu):
    seen = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **(kwargs or {}))

    x = make(gpu)
    with Recorder():
        attention(**x)
    assert seen == [torch.ops.attnjit.attention.default]
