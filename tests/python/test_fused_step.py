"""The fused step against the real packages' denoisers, with stand-ins for the operations."""

import dataclasses

import pytest

torch = pytest.importorskip("torch")

from torch.utils._python_dispatch import TorchDispatchMode

import plain_diffusion
from attnjit.torch._diffusion import Unfit, inputs, library, token_transformer
from attnjit.torch._diffusion.denoiser import FusedDenoiser
from attnjit.torch._measure import relative_error
from denoisers import batch_of_two, description_of, first_step
from real_models import PACKAGES

HIGHEST, LOWEST = 4608.0, 0.0064  # of the samplers' noise levels
BOUND = 2e-5  # both sides are in float32


@pytest.fixture(scope="module", params=PACKAGES)
def name(request):
    return request.param


@pytest.fixture
def trace(monkeypatch):
    with torch.inference_mode():
        yield plain_diffusion.stand_in(monkeypatch)


def assert_same_blocks(step, trace):
    expected, own_blocks = step.own()
    found = step.fused()
    assert len(trace.blocks) == len(own_blocks) == 6
    for block, own in zip(trace.blocks, own_blocks, strict=True):
        real = step.real_tokens if block.shape[-1] == 768 else step.real_atoms
        for job, rows in enumerate(real):
            assert relative_error(block[job][:, rows], own.view_as(block)[job][:, rows]) < BOUND
    return found, expected


def assert_same_step(step, trace):
    found, expected = assert_same_blocks(step, trace)
    assert relative_error(found, expected) < BOUND


@pytest.mark.parametrize(("level", "samples"), [(HIGHEST, 1), (16.0, 3), (LOWEST, 2)])
def test_each_block_and_the_result_are_the_models_own(name, trace, level, samples):
    assert_same_step(first_step(name).at(level, samples), trace)


@pytest.mark.parametrize("name", ["openfold3", "protenix"])
def test_the_update_at_the_lowest_noise_level_is_the_models_own(name, trace):
    """There the result is nearly the input, and hides the network."""
    step = first_step(name).at(LOWEST, 2)
    noisy = step.options[description_of(name).coordinates]
    assert relative_error(step.fused() - noisy, step.own()[0] - noisy) < 1e-3


def test_a_job_with_fewer_atoms_than_a_window_has_keys(name, trace):
    assert_same_step(first_step(name, 14).at(3.0, 2), trace)


@pytest.mark.parametrize("name", ["openfold3", "boltz2", "boltz1"])
def test_a_batch_of_jobs_of_different_lengths(name, trace):
    step = batch_of_two(name).at(40.0, 2)
    found, expected = assert_same_blocks(step, trace)
    found, expected = (r["r_update"] if name == "boltz1" else r for r in (found, expected))
    real = step.real_atoms[:, None, :, None] if name != "openfold3" else torch.tensor(True)
    found, expected = (r.view(2, 2, -1, 3) * real for r in (found, expected))
    assert relative_error(found, expected) < BOUND


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("openfold3", {"use_conditioning": False}),
        ("openfold3", {"_mask_trans": False}),
        ("protenix", {"enable_efficient_fusion": False, "inplace_safe": False}),
        ("protenix", {"p_lm": None, "c_l": None, "pair_z": None}),
    ],
    ids=str,
)
def test_the_denoisers_other_options(name, trace, monkeypatch, options):
    monkeypatch.setattr(inputs, "_PAIRS_AT_ONCE", 200)
    step = first_step(name).at(7.0, 2)
    if "pair_z" in options:
        options = options | {"z_trunk": torch.randn_like(step.options["pair_z"])}
    assert_same_step(dataclasses.replace(step, options=step.options | options), trace)


def test_short_of_memory_it_conditions_by_rows_and_makes_biases_in_each_step(
    name, trace, monkeypatch
):
    monkeypatch.setattr(inputs, "_PAIRS_AT_ONCE", 200)
    monkeypatch.setattr(token_transformer, "_budget", lambda _: 0)
    assert_same_step(first_step(name).at(16.0, 2), trace)
    stacks = [n for n in trace.calls if n in ("pair_bias", "pack_bias", "diffusion_transformer")]
    assert stacks[1::2] == ["diffusion_transformer"] * 2 and len(stacks) == 4


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        self.seen.append(operator)
        return operator(*arguments, **options or {})


def test_a_step_is_15_calls_and_a_few_operators_that_wait_for_nothing(name, trace, monkeypatch):
    step, described, calls = first_step(name).at(16.0, 2), description_of(name), []
    monkeypatch.setattr(library, "bind", lambda op, *_, **__: lambda: calls.append(op))
    weights, fixed = described.weights(step.module), described.inputs(step.module, step.options)
    fused = FusedDenoiser(weights, fixed, "tf32")
    arguments = step.options[described.coordinates], described.noise_level(step.options)
    fused(*arguments)
    calls.clear()
    with Operators() as operators:
        fused(*arguments)
    assert len(calls) == 15 and len(operators.seen) <= 11
    waits = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
    assert not [operator for operator in operators.seen if waits.intersection(operator.tags)]


def test_atoms_out_of_their_tokens_order_are_refused():
    index, real = torch.tensor([[0, 0, 2, 1, 0]]), torch.tensor([[1, 1, 1, 0, 0]]).bool()
    atoms = inputs.atoms_of_tokens(index, real, 4, eps=0.0)
    assert atoms.tokens_of_atoms.tolist() == [[0, 0, 2, -1, -1]]
    assert atoms.shares.tolist() == [[0.5, 0.5, 1, 0, 0]]
    with pytest.raises(Unfit, match="not in the order"):
        inputs.atoms_of_tokens(index, torch.ones_like(real), 4, eps=0.0)
