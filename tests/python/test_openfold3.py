"""The installed openfold3 package's own layers, with and without attnjit.patch()."""

import copy
import json
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("openfold3")

from openfold3.core.model.latent.pairformer import PairFormerStack
from openfold3.core.model.layers import attention_pair_bias, transition, triangular_attention
from openfold3.core.model.primitives.attention import Attention

import attnjit
from reference import BF16, FP32, TF32_BOUND, dtype_name, error

pytestmark = pytest.mark.filterwarnings("ignore:OpenFold3 Triton evoformer kernel")
TOKENS = 76


def randomised(module, device):
    """OpenFold3 starts its output projections at zero, which would hide any attention."""
    for layer in module.modules():
        if isinstance(layer, torch.nn.Linear):
            torch.nn.init.normal_(layer.weight, std=layer.in_features**-0.5)
    return module.to(device).eval()


def token_mask(device, batch=1, tokens=TOKENS):
    return (torch.arange(tokens, device=device) < tokens - 7).float().expand(batch, -1)


def triangle(device, starting=True, batch=1, dim=32, tokens=TOKENS, channels=128):
    layer = triangular_attention.TriangleAttention(channels, dim, 4, starting=starting)
    mask = token_mask(device, batch, tokens)
    x = torch.randn(batch, tokens, tokens, channels, device=device)
    return randomised(layer, device), {"x": x, "mask": mask[:, None] * mask[:, :, None]}


def pair_bias(device):
    layer = attention_pair_bias.AttentionPairBias(384, 384, 384, 384, 128, 24, 16)
    a = torch.randn(1, TOKENS, 384, device=device)
    z = torch.randn(1, TOKENS, TOKENS, 128, device=device)
    return randomised(layer, device), {"a": a, "z": z, "mask": token_mask(device)}


def diffusion(device):
    layer = attention_pair_bias.DiffusionAttentionPairBias(768, 768, 768, 384, 128, 48, 16)
    return randomised(layer, device), {
        "a": torch.randn(1, 5, TOKENS, 768, device=device),
        "s": torch.randn(1, 5, TOKENS, 384, device=device),
        "z": torch.randn(1, 1, TOKENS, TOKENS, 128, device=device),
        "mask": token_mask(device)[None],
        "use_high_precision_attention": True,
    }


def atom_local(device):
    layer = attention_pair_bias.CrossAttentionPairBias(128, 128, 128, 128, 16, 32, 4, 32, 128)
    return randomised(layer, device), {
        "a": torch.randn(1, 5, 200, 128, device=device),
        "s": torch.randn(1, 1, 200, 128, device=device),
        "z": torch.randn(1, 1, 7, 32, 128, 16, device=device),
        "mask": token_mask(device, tokens=200)[None],
        "use_high_precision_attention": True,
    }


def pairformer(device, blocks=2):
    stack = PairFormerStack(
        c_s=384,
        c_z=128,
        c_hidden_pair_bias=24,
        no_heads_pair_bias=16,
        c_hidden_mul=128,
        c_hidden_pair_att=32,
        no_heads_pair=4,
        no_blocks=blocks,
        transition_type="swiglu",
        transition_n=4,
        pair_dropout=0.0,
        fuse_projection_weights=False,
        blocks_per_ckpt=None,
        inf=1e9,
    )
    mask = token_mask(device)
    return randomised(stack, device), {
        "s": torch.randn(1, TOKENS, 384, device=device),
        "z": torch.randn(1, TOKENS, TOKENS, 128, device=device),
        "single_mask": mask,
        "pair_mask": mask[:, None] * mask[:, :, None],
    }


def run(module, inputs, dtype=FP32, **options):
    """The module's outputs as one vector. bfloat16 means mixed precision."""
    device = next(module.parameters()).device.type
    with torch.autocast(device, BF16, enabled=dtype == BF16):
        outputs = module(**inputs, **options)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    return torch.cat([out.flatten().float() for out in outputs])


def test_patch_says_what_it_replaced_and_can_be_undone(capsys):
    name = "openfold3.core.model.primitives.attention.Attention.forward"
    stock = Attention.forward
    with attnjit.patch() as patch, attnjit.patch(quiet=True):
        assert name in patch.replaced
        assert Attention.forward is not stock
    assert capsys.readouterr().err.count("Attention, TriangleAttention,") == 1
    assert Attention.forward is stock and "forward" not in vars(transition.SwiGLUTransition)


def test_patched_layers_on_the_cpu_keep_the_stock_path():
    layer, inputs = triangle("cpu", tokens=12)
    expected = run(layer, inputs)
    with attnjit.patch(quiet=True):
        assert torch.equal(run(layer, inputs), expected)


LAYERS = {
    "starting": (triangle, {}),
    "starting-chunked": (triangle, {"chunk_size": 16}),
    "ending": (lambda device: triangle(device, starting=False), {}),
    "ending-chunked": (lambda device: triangle(device, starting=False), {"chunk_size": 16}),
    "pair-bias": (pair_bias, {}),
    "pairformer": (pairformer, {}),
    "pairformer-chunked": (pairformer, {"chunk_size": 16}),
}


@pytest.mark.parametrize("dtype", [FP32, BF16], ids=dtype_name)
@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_is_as_close_to_the_stock_path_as_triton_is(gpu, name, dtype, record_property):
    """The stock path runs in float32: in bfloat16, its own error hides both kernels'."""
    build, options = LAYERS[name]
    module, inputs = build(gpu)
    stock = run(module, inputs, **options)
    triton = error(run(module, inputs, dtype, use_triton_triangle_kernels=True, **options), stock)
    with attnjit.patch(quiet=True):
        ours = error(run(module, inputs, dtype, **options), stock)
    record_property("ours/triton", f"{ours:.2e}/{triton:.2e}")
    assert attnjit.counters().calls > 0
    # The two share the noise of the linear layers. Below 5e-7 the reference's own is all there is.
    assert ours <= max(1.02 * triton, 5e-7)


OTHER_LAYERS = {
    "batched-chunks": (lambda device: triangle(device, batch=2), {"chunk_size": 64}),
    "template": (lambda device: triangle(device, batch=4, dim=16, channels=64), {}),
    "diffusion": (diffusion, {}),
    "atom-local": (atom_local, {}),
}


@pytest.mark.parametrize("name", OTHER_LAYERS)
@torch.no_grad()
def test_calls_that_triton_does_not_serve_match_the_stock_path(gpu, name):
    build, options = OTHER_LAYERS[name]
    module, inputs = build(gpu)
    stock = run(module, inputs, **options)
    with attnjit.patch(quiet=True):
        assert error(run(module, inputs, **options), stock) <= 1e-5
    assert attnjit.counters().calls > 0


@pytest.mark.parametrize("build", [triangle, pair_bias, diffusion, atom_local])
@torch.no_grad()
def test_the_default_precision_is_tf32_while_pytorch_allows_it(tf32_gpu, build, record_property):
    module, inputs = build(tf32_gpu)

    def patched(**options):
        with attnjit.patch(quiet=True, **options):
            return run(module, inputs)

    assert torch.equal(patched(), patched(precision="full"))
    found = error(patched(precision="tf32"), run(module, inputs))
    record_property("tf32", f"{found:.2e}")
    assert found <= TF32_BOUND
    torch.set_float32_matmul_precision("high")
    assert torch.equal(patched(), patched(precision="tf32"))
    assert not torch.equal(patched(), patched(precision="full"))


@pytest.mark.parametrize("setting", ["highest", "high"])
@torch.no_grad()
def test_a_patched_layer_compiles_with_no_graph_break(gpu, setting):
    torch.set_float32_matmul_precision(setting)
    module, inputs = triangle(gpu)
    x, biases = inputs["x"], [torch.randn(1, 1, 4, TOKENS, TOKENS, device=gpu)]
    with attnjit.patch(quiet=True):
        compiled = torch.compile(module.mha, fullgraph=True, backend="aot_eager")
        assert torch.equal(compiled(x, x, biases, use_lma=False), module.mha(x, x, biases))
    assert attnjit.counters().calls == 2


@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
@pytest.mark.parametrize("training", [False, True], ids=["inference", "training"])
def test_a_prewarmed_job_needs_no_compile_and_no_generic_launch(gpu, tmp_path, dtype, training):
    torch.set_float32_matmul_precision("highest" if training else "high")  # as run_openfold does
    chain = {"molecule_type": "protein", "chain_ids": ["A", "B"], "sequence": "GA" * (TOKENS // 4)}
    job = tmp_path / "query.json"
    job.write_text(json.dumps({"queries": {"dimer": {"chains": [chain]}}}))
    prewarm = [sys.executable, "-m", "attnjit", "prewarm", job, "--dtype", dtype]
    subprocess.run([*prewarm, "--cache-dir", tmp_path] + ["--backward"] * training, check=True)

    attnjit.configure(cache_dir=tmp_path, on_miss="background")
    calls = [(pairformer, {}), OTHER_LAYERS["template"], (diffusion, {}), (atom_local, {})]
    if not training:
        calls += [(pairformer, {"chunk_size": 25}), OTHER_LAYERS["batched-chunks"]]
    with attnjit.patch(quiet=True), torch.set_grad_enabled(training):
        for build, options in calls:
            module, inputs = build(gpu)
            if dtype == "bf16" and "x" in inputs:  # in the model, it comes from linear layers
                inputs["x"] = inputs["x"].bfloat16()
            out = run(module, inputs, BF16 if dtype == "bf16" else FP32, **options)
            if training:
                out.square().mean().backward()
    counters = attnjit.counters()
    assert (counters.compiles, counters.generic_launches) == (0, 0)
    assert counters.calls >= 9 and counters.store_hits > 0


@pytest.mark.parametrize(("dtype", "bound"), [(FP32, 1e-3), (BF16, 2e-2)], ids=["fp32", "bf16"])
def test_50_optimiser_steps_follow_the_stock_loss_curve(gpu, dtype, bound, record_property):
    student, inputs = pairformer(gpu, blocks=1)
    teacher = copy.deepcopy(student)
    # Only attention's weights are off, and only they learn, so its gradients drive the loss.
    for layer in teacher.modules():
        if isinstance(layer, triangular_attention.TriangleAttention):
            randomised(layer, gpu)
    with torch.no_grad():
        target = run(teacher, inputs)

    def losses():
        block = copy.deepcopy(student).train()
        weights = [p for name, p in block.named_parameters() if "att" in name]
        optimiser = torch.optim.Adam(weights, 1e-3)
        curve = []
        for _ in range(50):
            block.zero_grad()
            loss = (run(block, inputs, dtype) - target).square().mean()
            loss.backward()
            optimiser.step()
            curve.append(loss.detach())
        return torch.stack(curve)

    stock = losses()
    with attnjit.patch(quiet=True):
        ours = losses()
    gap = (ours / stock - 1).abs().max().item()
    record_property(
        "loss", f"{stock[0]:.4f} to {stock[-1]:.4f}, ours {ours[-1]:.4f}, gap {gap:.1e}"
    )
    assert attnjit.counters().calls == 50 * 6
    assert stock[-1] < 0.7 * stock[0]
    assert gap <= bound
