"""Whatever a user has done to a model survives the patch."""

import contextlib
import functools
import importlib
from unittest import mock

import pytest

torch = pytest.importorskip("torch")

import plain_kernels
from attnjit import _ledger, _patch
from attnjit.torch._measure import relative_error
from real_models import pair_block, pair_inputs
from source_edits import unknown

nn = torch.nn


def halved(function):
    @functools.wraps(function)
    def wrapper(*arguments, **named):
        return function(*arguments, **named) / 2

    return wrapper


def transition_of(block):
    return getattr(block, "transition_z", None) or block.pair_transition


def swapped(owner, kind, make):
    """Puts `make(part)` in the place of the owner's last part of that kind."""
    name = [name for name, part in owner.named_children() if kind in type(part).__name__][-1]
    return mock.patch.dict(owner._modules, {name: make(owner._modules[name])})


def forward_on_the_class(block):
    cls = type(block.tri_mul_out)
    return mock.patch.object(cls, "forward", halved(cls.forward))


def forward_of_pytorchs_linear(block):
    cls = type(block.tri_att_end.mha.linear_v)
    return mock.patch.object(cls, "forward", halved(cls.forward))


def helper_method_on_the_class(block):
    cls = type(block.tri_att_start.mha)
    return mock.patch.object(cls, "_wrap_up", halved(cls._wrap_up))


def helper_method_on_the_instance(block):
    mha = block.tri_att_end.mha
    return mock.patch.object(mha, "_wrap_up", halved(mha._wrap_up))


def helper_function_in_the_file(block):
    file = importlib.import_module(type(block.tri_att_start.mha).__module__)
    return mock.patch.object(file, "_attention", halved(file._attention))


def adapter_named_like_the_package(block):
    class Linear(nn.Linear):
        __module__ = type(block).__module__.partition(".")[0] + ".lora"

        def forward(self, x):
            return super().forward(x) + x[..., : self.out_features]

    def adapted(linear):
        adapter = Linear(linear.in_features, linear.out_features, bias=False)
        adapter.weight = linear.weight
        return adapter

    return swapped(transition_of(block), "Linear", adapted)


def rms_norm(block):
    return swapped(block.tri_mul_in, "Norm", lambda _: nn.RMSNorm(64))


def sequential(block):
    return swapped(transition_of(block), "Linear", lambda part: nn.Sequential(part, nn.Tanh()))


def another_activation(block):
    return swapped(block.tri_att_start.mha, "Sigmoid", lambda _: nn.Tanh())


def hook_on_an_activation(block):
    return block.tri_att_start.mha.sigmoid.register_forward_hook(lambda _, x, out: out / 2)


def global_hook(block):
    def hook(module, _, out):
        return out / 2 if "Norm" in type(module).__name__ else None

    return nn.modules.module.register_module_forward_hook(hook)


def parametrised_weight(block):
    class Halved(nn.Module):
        def forward(self, weight):
            return weight / 2

    nn.utils.parametrize.register_parametrization(
        block.tri_att_end.mha.linear_o, "weight", Halved()
    )
    return contextlib.nullcontext()


def dropout(block):
    if hasattr(block, "ps_dropout_row_layer"):
        block.ps_dropout_row_layer.train()
    elif hasattr(block, "transition_z"):
        file = importlib.import_module(type(block).__module__)
        own = file.get_dropout_mask
        return mock.patch.object(
            file, "get_dropout_mask", lambda p, z, _, **k: own(p, z, True, **k)
        )
    else:
        block.training = True
    return contextlib.nullcontext()


@pytest.fixture(params=["release", "fork"])
def source(request):
    with unknown(lambda _: request.param == "fork"):
        yield request.param


_expected = {}  # the model's own result, which four cases share


@pytest.mark.parametrize("patched_first", [True, False])
@pytest.mark.parametrize(
    "change",
    [
        forward_on_the_class,
        forward_of_pytorchs_linear,
        helper_method_on_the_class,
        helper_method_on_the_instance,
        helper_function_in_the_file,
        adapter_named_like_the_package,
        rms_norm,
        sequential,
        another_activation,
        hook_on_an_activation,
        global_hook,
        parametrised_weight,
        dropout,
    ],
)
@pytest.mark.parametrize("package", ["openfold3", "boltz", "protenix"])
@torch.no_grad()
def test_a_change_to_a_pair_layer_counts(monkeypatch, package, change, patched_first, source):
    plain_kernels.stand_in(monkeypatch)

    def result(*steps):
        torch.manual_seed(0)
        (block, call), (z, mask) = pair_block(package), pair_inputs()
        with contextlib.ExitStack() as stack:
            for step in steps:
                stack.enter_context(step(block))
                call(z, mask)  # so that whatever can be remembered is
            torch.manual_seed(1)
            return call(z, mask)

    def patch(_):
        return _patch.patch_model(package, "tf32")

    if (package, change) not in _expected:
        _expected[package, change] = result(change)
        assert relative_error(result(), _expected[package, change]) > 1e-3
    expected = _expected[package, change]
    found = result(patch, change) if patched_first else result(change, patch)
    assert relative_error(found, expected) < 1e-5
    assert source == "fork" or not _ledger.entries.warned_of - {f"{package} trimul"}
