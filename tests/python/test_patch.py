"""What the patches leave alone, and how they say so."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("boltz")

import boltz
from boltz.model.layers import attentionv2, pairformer, transition

import attnjit
import plain_kernels
from attnjit import _ledger, _patch


@pytest.fixture
def calls(monkeypatch):
    monkeypatch.setattr(_ledger, "kept", {})
    calls = plain_kernels.stand_in(monkeypatch)
    with _patch.patch_model("boltz", "tf32"):
        yield calls


def randomised(module):
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    return module.eval()


def in_own_process(code, folder):
    environment = os.environ | {"PYTHONPATH": f"{folder}:{os.environ.get('PYTHONPATH', '')}"}
    hide = "import sys; sys.modules.update(openfold3=None)"
    command = [sys.executable, "-c", f"{hide}; import attnjit; {code}"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


def test_other_source_keeps_its_layers_and_a_broken_model_spares_the_others(tmp_path):
    layers = shutil.copytree(Path(boltz.__file__).parent, tmp_path / "boltz") / "model/layers"
    source = (layers / "transition.py").read_text()
    (layers / "transition.py").write_text(source.replace("nn.SiLU()", "nn.GELU()"))
    (tmp_path / "protenix.py").write_text("raise ImportError('no libfoo')")
    result = in_own_process("print(*attnjit.patch().replaced)", tmp_path)
    replaced = {name.split(".")[-2] for name in result.stdout.split()}
    assert {"TriangleAttention", "DiffusionModule"} <= replaced
    assert not {"Transition", "PairformerLayer", "PairformerNoSeqLayer"} & replaced
    reason = "its model/layers/transition.py is not that of boltz 2.2.1"
    assert f"attnjit: kept Boltz's own transition: {reason}\n" in result.stderr
    assert "attnjit: Protenix cannot be imported: no libfoo\n" in result.stderr


def test_a_method_that_something_else_replaced_stays(monkeypatch, capsys):
    monkeypatch.setattr(transition.Transition, "forward", lambda self, x: x)
    with attnjit.patch():
        assert transition.Transition()(7) == 7
    assert "something else has replaced Transition.forward" in capsys.readouterr().err


class Doubled(torch.nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def with_adapter(module):
    module.fc3 = Doubled(256, 64, bias=False)


def with_hook(module):
    module.fc1.register_forward_hook(lambda module, inputs, out: 2 * out)


def with_bias(module):
    module.fc2 = torch.nn.Linear(64, 256)


def as_subclass(module):
    module.__class__ = type("Mine", (type(module),), {})


def narrower(module):
    module.fc3 = torch.nn.Linear(256, 32, bias=False)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (with_adapter, "wrapped"),
        (with_hook, "has a hook"),
        (with_bias, "has a bias"),
        (as_subclass, "Mine is a subclass"),
        (narrower, "it has 64, 256 and 32 channels"),
    ],
)
def test_a_changed_layer_runs_its_own_code(calls, change, reason):
    module, x = randomised(transition.Transition(64, 256)), torch.randn(1, 5, 5, 64)
    with torch.no_grad():
        module(x)
        assert calls.pop("transition") == 1
        change(module)
        found = module(x)
        assert torch.equal(found, transition.Transition.forward.__wrapped__(module, x))
    assert not calls.total() and reason in _ledger.kept["transition"]


def test_a_hook_on_a_layer_of_a_block_still_runs(calls):
    block, seen = randomised(pairformer.PairformerNoSeqLayer(64)), []
    block.tri_mul_in.register_forward_hook(lambda *_: seen.append(None))
    with torch.no_grad():
        block(torch.randn(1, 5, 5, 64), torch.ones(1, 5, 5))
    assert len(seen) == 1 and calls["trimul"] == 2


def test_training_has_the_stock_gradients_with_no_cuequivariance(monkeypatch):
    block = randomised(pairformer.PairformerLayer(64, 64, num_heads=4, v2=True)).train()
    s, z, mask = torch.randn(2, 6, 64), torch.randn(2, 6, 6, 64), torch.ones(2, 6)
    mask[1, 4:] = 0

    def gradients(**kernels):
        torch.manual_seed(0)
        out = block(s, z, mask, mask[:, None] * mask[:, :, None], **kernels)
        return torch.autograd.grad(sum(t.square().sum() for t in out), block.parameters())

    expected = gradients()
    calls = plain_kernels.stand_in(monkeypatch)
    monkeypatch.setattr("attnjit.torch._models.layer._HAS_CUEQUIVARIANCE", False)
    with _patch.patch_model("boltz", "tf32"):
        torch.testing.assert_close(gradients(use_kernels=True), expected, rtol=1e-3, atol=1e-3)
    assert calls == {"attention": 3}


def test_samples_share_the_bias_of_their_own_input(calls):
    module = randomised(attentionv2.AttentionPairBias(64, 16, 4))
    s, z, mask = torch.randn(6, 5, 64), torch.randn(2, 5, 5, 16), torch.rand(6, 5) > 0.3
    mask[:, 0] = True
    with torch.no_grad():
        expected = type(module).forward.__wrapped__(module, s, z, mask, s, multiplicity=3)
        torch.testing.assert_close(module(s, z, mask, s, multiplicity=3), expected)
    assert calls == {"attention": 1}
