"""What the patches leave alone, and how they say so."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("boltz")

import boltz
from boltz.model.layers import attentionv2, pairformer, transition

import attnjit
import plain_kernels
from attnjit import _ledger, _patch
from attnjit._models.boltz import MODEL
from attnjit._models.protenix import trunk as protenix
from attnjit.torch import _operators, _precision
from attnjit.torch._patching.replacement import Call
from real_models import randomised, reasons


@pytest.fixture
def calls(monkeypatch):
    calls = plain_kernels.stand_in(monkeypatch)
    with _patch.patch_model("boltz", "tf32"):
        yield calls


def in_own_process(code, folder):
    environment = os.environ | {"PYTHONPATH": f"{folder}:{os.environ.get('PYTHONPATH', '')}"}
    hide = "import sys; sys.modules.update(openfold3=None)"
    command = [sys.executable, "-c", f"{hide}; import attnjit; {code}"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


@pytest.mark.newest_pytorch
def test_a_forks_layers_await_their_check_and_a_broken_model_spares_the_others(tmp_path):
    model = shutil.copytree(Path(boltz.__file__).parent, tmp_path / "boltz") / "model"
    for file in model / "layers/transition.py", model / "modules/trunkv2.py":
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    (tmp_path / "protenix.py").write_text("raise ImportError('no libfoo')")
    result = in_own_process("print(*attnjit.patch().replaced)", tmp_path)
    replaced = {name.split(".")[-2] for name in result.stdout.split()}
    assert {"TriangleAttention", "Transition", "MSALayer", "DiffusionModule"} <= replaced
    reason = "its model/modules/trunkv2.py is not that of boltz 2.2.1"
    assert f"attnjit: kept Boltz's own templates: {reason}\n" in result.stderr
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
        (with_adapter, "Doubled in place of the model's Linear"),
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
    assert not calls.total() and reason in reasons("transition")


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
    monkeypatch.setattr("attnjit.torch._patching.replacement._HAS_CUEQUIVARIANCE", False)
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


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_two_patches_undone_in_either_order_leave_the_model_as_it_was(monkeypatch, order):
    plain_kernels.stand_in(monkeypatch)
    own, run = transition.Transition.forward, mock.Mock(wraps=_operators.run)
    monkeypatch.setattr(_operators, "run", run)
    module, x = randomised(transition.Transition(64, 256)), torch.randn(1, 5, 5, 64)
    precisions = "tf32", "full"
    patches = [_patch.patch_model("boltz", precision) for precision in precisions]
    patches[order[0]].undo()
    with torch.no_grad():
        module(x)
    assert run.call_args.args[2] == precisions[order[1]]  # the one that is left counts
    patches[order[1]].undo()
    assert transition.Transition.forward is own


def test_undo_spares_what_a_user_has_put_over_the_patch(monkeypatch):
    calls, own = plain_kernels.stand_in(monkeypatch), transition.Transition.forward
    monkeypatch.setattr(transition.Transition, "forward", own)  # which comes back after the test
    module, x = randomised(transition.Transition(64, 256)), torch.randn(1, 5, 5, 64)
    with _patch.patch_model("boltz", "tf32"):
        patched = transition.Transition.forward
        transition.Transition.forward = lambda self, x: 2 * patched(self, x)
    with torch.no_grad():
        assert torch.equal(module(x), 2 * own(module, x)) and not calls


def test_an_unknown_part_is_refused_with_the_known_ones():
    with pytest.raises(ValueError, match="cannot keep 'trimull': the parts are attention, "):
        attnjit.patch(keep="transition,trimull")


def test_layers_that_will_be_kept_are_warned_of_at_the_import_once_in_a_job(monkeypatch, capsys):
    monkeypatch.setitem(MODEL.digests, "boltz.model.modules.trunkv2", "0")
    monkeypatch.setenv("_ATTNJIT_WARNED_boltz", "")
    monkeypatch.setenv("ATTNJIT_KEEP", "pair-block")
    for _ in ("the job", "its worker"):
        _ledger.clear()
        _patch.patch_model("boltz").undo()
    assert capsys.readouterr().err == (
        "warning: attnjit will keep Boltz's own templates:"
        " its model/modules/trunkv2.py is not that of boltz 2.2.1\n"
    )


@pytest.mark.parametrize(("version", "precision"), [("2.7.1+rocm6.3", "tf32"), ("2.10.0", "full")])
def test_protenix_gets_the_tf32_that_it_asks_for_where_pytorch_drops_the_request(
    monkeypatch, version, precision
):
    monkeypatch.setattr(torch.version, "hip", "6.3.42131")
    monkeypatch.setattr(torch, "__version__", version)
    network = SimpleNamespace(configs=SimpleNamespace(enable_tf32=True))
    call = Call(network, {}, lambda _: _precision.float32_precision(), None)
    assert protenix.REPLACEMENTS[-1].run(call) == precision
    assert _precision.float32_precision() == "full"
