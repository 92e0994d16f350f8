"""A user's own layer, added in a few lines."""

import os
import random
import signal
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")

import plain_kernels
from attnjit import _ledger
from attnjit.torch import patch_layer
from attnjit.torch._measure import relative_error
from attnjit.torch._patching import trials
from attnjit.torch._recognition import fingerprint, hollow, probes
from real_models import pair_inputs, randomised, reasons

nn = torch.nn
SETTINGS = {"scale": 1}
TABLE = torch.ones(64)


class Transition(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(64, eps=1e-4)
        self.up, self.down = nn.Linear(64, 256, bias=False), nn.Linear(128, 64, bias=False)
        self.sign, self.has_table = 1, False

    def forward(self, z, mask, fast=False):
        if fast:
            raise ImportError("its own kernels are not installed")
        with torch.autocast("cpu", enabled=False):
            a, b = self.up(self.norm(z)).chunk(2, -1)
        update = self.down(a * a.sigmoid() * b) * mask[..., None] * self.sign * SETTINGS["scale"]
        if self.has_table:
            update = update * TABLE
        return z + update * int(os.environ.get("TRANSITION_SCALE", "1"))


def arguments(layer, call):
    a, b = layer.up.weight.chunk(2)
    return dict(
        mask=call["mask"], norm=layer.norm, a_weight=a, b_weight=b, out=layer.down, residual=True
    )


@pytest.fixture
def layer(monkeypatch):
    plain_kernels.stand_in(monkeypatch)
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high")
    with torch.no_grad():
        yield randomised(Transition())


def error(layer, own=Transition.forward, **options):
    z, mask = pair_inputs()
    return relative_error(layer(z, mask, **options), own(layer, z, mask))


def test_a_layer_that_computes_the_same_is_replaced_until_the_patch_is_undone(layer):
    with patch_layer(Transition, "transition", arguments, plain={"fast": False}) as patch:
        assert patch.replaced == (f"{__name__}.Transition.forward",)
        assert error(layer, fast=True) < 1e-6
    assert error(layer) == 0 and _ledger.entries.replaced == {"transition": 1}


@pytest.mark.parametrize("eps", [None, 1e-4])
def test_a_transition_with_an_rms_norm_is_replaced(layer, eps):
    layer.norm = randomised(nn.RMSNorm(64, eps))
    with patch_layer(Transition, "transition", arguments):
        assert error(layer) < 1e-6
    assert _ledger.entries.replaced == {"transition": 1}


def test_the_check_leaves_the_generators_the_weights_and_the_input_alone(layer):
    (z, mask), weight = pair_inputs(), layer.up.weight.clone()
    before, states = z.clone(), (torch.get_rng_state(), random.getstate())
    with patch_layer(Transition, "transition", arguments):
        layer(z, mask)
    assert _ledger.entries.replaced and torch.equal(z, before)
    assert torch.equal(layer.up.weight, weight)
    assert torch.equal(torch.get_rng_state(), states[0]) and random.getstate() == states[1]


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        (lambda a: a | {"a_weight": a["b_weight"], "b_weight": a["a_weight"]}, "differs"),
        (lambda a: a | {"mask": None}, "differs"),
        (lambda a: a | {"eps": 1e-5}, "differs"),
        (lambda a: a | {"inplace": True}, "would write to an argument"),
        (lambda a: a | {"residaul": True}, "takes no residaul"),
        (lambda a: a["nothing"], "KeyError"),
    ],
)
def test_a_wrong_mapping_keeps_the_layer_and_says_why(layer, mistake, reason):
    with patch_layer(Transition, "transition", arguments):
        error(layer)  # whose verdict must not serve another mapping
    with patch_layer(Transition, "transition", lambda *given: mistake(arguments(*given))):
        assert error(layer) == 0
    assert reason in reasons("transition")


@pytest.mark.parametrize("change", ["attribute", "global", "table", "hook"])
def test_a_change_after_the_check_counts(layer, monkeypatch, change):
    with patch_layer(Transition, "transition", arguments):
        error(layer)
        if change == "global":
            monkeypatch.setitem(SETTINGS, "scale", 2)
        elif change == "hook":
            layer.up.register_forward_hook(lambda *call: -call[2])
        else:
            vars(layer).update({"sign": -1} if change == "attribute" else {"has_table": True})
        assert error(layer) == 0
    assert _ledger.entries.replaced == {"transition": 1} and reasons("transition")


def test_a_verdict_does_not_serve_a_job_with_another_environment(layer, monkeypatch):
    for scale in "12":
        monkeypatch.setenv("TRANSITION_SCALE", scale)
        fingerprint.forget()
        with patch_layer(Transition, "transition", arguments):
            assert error(randomised(Transition())) < 1e-6
    assert "differs" in reasons("transition")


def test_training_and_the_users_keep_leave_it_to_the_model(layer, monkeypatch):
    with patch_layer(Transition, "transition", arguments), torch.enable_grad():
        assert layer(*pair_inputs()).requires_grad
    monkeypatch.setenv("ATTNJIT_KEEP", "transition")
    with patch_layer(Transition, "transition", arguments):
        assert error(layer) == 0
    assert reasons("transition") == "it needs gradients; as asked"


def test_strict_ends_the_job_at_a_layer_that_differs(layer, monkeypatch):
    monkeypatch.setenv("ATTNJIT_STRICT", "1")
    layer.sign = -1
    with patch_layer(Transition, "transition", arguments), pytest.raises(SystemExit):
        error(layer)


@pytest.mark.parametrize("during", ["trace", "probe", "kernels"])
def test_the_death_of_a_data_loaders_worker_is_the_jobs_error(layer, monkeypatch, during):
    def handler(*_):
        raise RuntimeError("DataLoader worker (pid 1) is killed by signal: Killed")

    def interrupted(*_, **__):
        signal.raise_signal(signal.SIGUSR1)

    places = {
        "trace": (hollow, "run"),
        "probe": (probes, "_compare"),
        "kernels": (trials, "verdict"),
    }
    monkeypatch.setattr(*places[during], interrupted)
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with patch_layer(Transition, "transition", arguments):
            with pytest.raises(RuntimeError, match="DataLoader worker"):
                error(layer)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert not _ledger.entries.warned_of and not _ledger.entries.kept


def test_bad_arguments_are_refused_at_once():
    with pytest.raises(ValueError, match="operation is 'trimull'; it must be one of"):
        patch_layer(Transition, "trimull", arguments)
    with pytest.raises(TypeError, match="not a subclass"):
        patch_layer(Transition(), "transition", arguments)


PROGRAM = """
import pytest, torch, plain_kernels, test_patch_layer as t
from attnjit.torch._recognition import layers
plain_kernels.stand_in(pytest.MonkeyPatch())
with t.patch_layer(t.Transition, "transition", t.arguments, precision="tf32"), torch.no_grad():
    t.error(t.Transition())
assert t._ledger.entries.replaced, t._ledger.entries.kept
print(*layers._passed)
"""


@pytest.mark.newest_pytorch
def test_a_verdict_has_the_same_key_in_every_process():
    def keys(seed):
        variables = os.environ | {"PYTHONHASHSEED": seed}
        command, folder = (sys.executable, "-c", PROGRAM), os.path.dirname(__file__)
        return subprocess.check_output(command, env=variables, cwd=folder).split()

    first = keys("1")
    assert len(first) == 3 and first == keys("2")
