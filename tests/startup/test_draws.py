"""Whatever a program does between building and loading, it sees the weights that stock gives."""

import contextlib
import copy
import io
import random
import threading
from unittest import mock

import numpy as np
import pytest
import torch
from boltz.model.layers import initialize
from boltz.model.models.boltz2 import Boltz2
from pytorch_lightning.core import saving
from scipy.stats import truncnorm

from attnjit._models.boltz import MODEL, start_up
from attnjit._speedups import draws, generators, loading
from commands import programs


def putting_off():
    return loading.putting_off(MODEL, "boltz.model.layers.initialize")


@contextlib.contextmanager
def counting_draws():
    with mock.patch.object(truncnorm, "rvs", wraps=truncnorm.rvs) as rvs:
        yield lambda: sum(call.kwargs["size"] != 19 * 37 for call in rvs.call_args_list)


def layer():
    linear = torch.nn.Linear(6, 6)
    initialize.lecun_normal_init_(linear.weight)
    return linear


def saved(linear):
    file = io.BytesIO()
    torch.save(linear.state_dict(), file)
    return torch.load(io.BytesIO(file.getvalue()))["weight"]


def in_another_thread(linear):
    made = []
    thread = threading.Thread(target=lambda: made.append(layer().weight.clone()))
    thread.start()
    thread.join()
    return made[0]


def zero_an_older_view(linear):
    row = linear.weight[2]
    initialize.he_normal_init_(linear.weight)
    row.zero_()


def move(linear):
    """As `to` does for another device."""
    linear._apply(lambda tensor: tensor.to(tensor.device, copy=True))


def load(linear):
    linear.load_state_dict({"weight": torch.eye(6), "bias": torch.ones(6)})


ACTIONS = {
    "read": lambda linear: linear.weight.sum(),
    "read a view": lambda linear: linear.weight.data.detach()[1:3].clone(),
    "read in a list": lambda linear: torch.cat(tensors=[linear.weight, linear.weight]),
    "read through NumPy": lambda linear: linear.weight.detach().numpy().copy(),
    "call": lambda linear: linear(torch.ones(6, dtype=linear.weight.dtype)),
    "copy": lambda linear: copy.deepcopy(linear).weight,
    "copy out": lambda linear: layer().weight.copy_(linear.weight),
    "copy onto itself": lambda linear: linear.weight.copy_(linear.weight),
    "save": saved,
    "scale": lambda linear: linear.weight.mul_(3).clone(),
    "zero": lambda linear: linear.weight.zero_().clone(),
    "zero a row": lambda linear: linear.weight[2].zero_().clone(),
    "zero an older view": zero_an_older_view,
    "draw again": lambda linear: initialize.he_normal_init_(linear.weight),
    "draw a part": lambda linear: initialize.he_normal_init_(linear.weight[:2]),
    "draw by another fan": lambda linear: initialize.trunc_normal_init_(
        linear.weight, 1, "fan_avg"
    ),
    "draw in another thread": in_another_thread,
    "use NumPy's generator": lambda _: np.random.normal(size=3),
    "seed NumPy": lambda _: np.random.seed(5),
    "use PyTorch's generator": lambda _: torch.randn(700),
    "seed PyTorch": lambda _: torch.manual_seed(5).initial_seed(),
    "reset": lambda linear: linear.reset_parameters(),
    "reset and read": lambda linear: linear.reset_parameters() or linear.weight.clone(),
    "build another": lambda _: torch.nn.Linear(25, 25).weight,
    "move": move,
    "round": lambda linear: linear.half().float().bias.clone(),
    "load": load,
    "load the bias": lambda linear: len(linear.load_state_dict({"bias": torch.ones(6)}, False)),
}


def everything_seen(steps, scope):
    np.random.seed(1)
    torch.manual_seed(1)
    with torch.no_grad(), scope:
        layers = [layer() for _ in range(3)]
        seen = [ACTIONS[action](layers[index]) for action, index in steps]
    seen += [linear.weight for linear in layers] + [np.random.normal(size=3), torch.rand(3)]
    return [value.tolist() if hasattr(value, "tolist") else value for value in seen]


def assert_as_stock(steps):
    stock = everything_seen(steps, contextlib.nullcontext())
    assert everything_seen(steps, putting_off()) == stock, steps


@pytest.mark.parametrize("action", ACTIONS)
def test_an_action_before_loading_sees_what_it_does_in_stock(action):
    assert_as_stock([(action, 1)])
    assert_as_stock([("move", 1), (action, 1), ("load", 1)])


@pytest.mark.parametrize("words", [1, 623, 624, 625, 5000])
def test_pytorchs_generator_moves_on_as_if_it_had_drawn(words):
    def following(step):
        torch.manual_seed(3)
        return [(step(words), torch.get_rng_state().tolist())[1] for _ in range(3)]

    assert following(generators.skip_torch) == following(torch.rand)


def test_pytorchs_own_draw_of_a_weight_that_is_loaded_or_drawn_again_is_never_made():
    with putting_off(), mock.patch.object(draws, "_draw_on_host") as draw:
        loaded, left, _ = torch.nn.Linear(6, 6), torch.nn.Linear(6, 7), layer()
        load(loaded)
    assert [call.args[1].shape for call in draw.call_args_list] == [left.weight.shape]


def test_a_draw_that_fails_does_not_hide_the_jobs_own_error():
    failing = mock.patch.object(draws, "_draw_on_host", side_effect=MemoryError)
    with pytest.raises(KeyError), contextlib.ExitStack() as outer, putting_off():
        outer.enter_context(failing)
        raise KeyError(torch.nn.Linear(6, 6))


def test_so_does_any_sequence_of_actions():
    generator = random.Random(0)
    for _ in range(100):
        assert_as_stock([(generator.choice([*ACTIONS]), generator.randrange(3)) for _ in range(6)])


def test_only_a_weight_that_was_not_loaded_is_drawn():
    with counting_draws() as count:
        everything_seen([("move", 0), ("load", 0), ("load", 1), ("move", 2)], putting_off())
        assert count() == 1


def test_an_error_leaves_the_weights_drawn_and_the_initialiser_as_it_was():
    own = initialize.trunc_normal_init_
    np.random.seed(1)
    stock = layer()
    np.random.seed(1)
    with pytest.raises(RuntimeError, match="size mismatch"), putting_off():
        linear = layer()
        linear.load_state_dict({"weight": torch.eye(5), "bias": torch.ones(6)})
    assert torch.equal(linear.weight, stock.weight)
    assert initialize.trunc_normal_init_ is own


@pytest.mark.parametrize(
    "change",
    [
        lambda: mock.patch.object(truncnorm, "rvs", lambda size, **_: np.random.normal(size=size)),
        lambda: mock.patch.object(draws, "StorageWeakRef", side_effect=TypeError),
        lambda: mock.patch.object(initialize, "trunc_normal_init_", lambda w, scale: w.fill_(2)),
    ],
    ids=["SciPy draws differently", "our own code fails", "the initialiser was replaced"],
)
def test_nothing_is_put_off_where_things_are_not_as_we_know_them(change):
    with change():
        assert_as_stock([("load", 0), ("read", 1)])


@pytest.mark.filterwarnings("ignore:Found keys")
def test_boltz_with_a_partial_checkpoint_is_as_in_stock(setting, tmp_path, monkeypatch):
    checkpoint = torch.load(programs.download("boltz", setting) / "boltz2_conf.ckpt")
    lost = [name for name in checkpoint["state_dict"] if name.endswith("tri_mul_in.p_in.weight")]
    for name in lost:
        del checkpoint["state_dict"][name]
    torch.save(checkpoint, tmp_path / "partial.ckpt")

    def loaded():
        np.random.seed(1)
        torch.manual_seed(1)
        state = Boltz2.load_from_checkpoint(tmp_path / "partial.ckpt", strict=False).state_dict()
        return state | {"NumPy": torch.tensor(np.random.rand(3)), "PyTorch": torch.rand(3)}

    stock = loaded()
    monkeypatch.setattr(saving, "_load_state", saving._load_state)  # to have it put back
    start_up.put_off_draws()
    torch.testing.assert_close(loaded(), stock, rtol=0, atol=0)
    with mock.patch.object(draws, "can_defer", return_value=True), counting_draws() as count:
        loaded()
        assert count() == len(lost) > 0
