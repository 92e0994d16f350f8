"""A change to a denoiser, before a rollout or between its steps, reaches the result."""

import contextlib
import copy
import itertools
from unittest import mock

import pytest

torch = pytest.importorskip("torch")

from rollout_job import SAME, STEPS, at_once, each_model, fused_steps

from attnjit import _ledger
from attnjit.torch._measure import relative_error
from attnjit.torch._patching import rollout
from attnjit.torch._recognition import fingerprint
from real_models import reasons
from source_edits import Edit, unknown

nn = torch.nn
pytestmark = pytest.mark.one_case_on_older_pytorch


def swapped(job, kind, make):
    module, parent, name = job.last(kind)
    return mock.patch.dict(parent._modules, {name: make(module).eval()})


def annealed_conditioning(job):
    def anneal(module, arguments, named):
        name = "si_trunk" if "si_trunk" in named else "s_trunk"
        return arguments, named | {name: named[name] * next(gains)}

    gains = (0.5**step for step in itertools.count())
    return job.denoiser.register_forward_pre_hook(anneal, with_kwargs=True)


def hook_deep_inside(job):
    return job.last("Linear")[0].register_forward_hook(lambda _, x, out: out / 2)


def step_counter(job):
    norm, steps = job.last("LayerNorm")[0], itertools.count()
    own = norm.forward
    return mock.patch.object(norm, "forward", lambda x: own(x) * (0.5 if next(steps) == 2 else 1))


def method_on_the_class(job):
    cls = type(job.last("ConditionedTransitionBlock")[0])
    own = cls.forward
    return mock.patch.object(cls, "forward", lambda *a, **k: 4 * own(*a, **k))


def another_activation(job):
    return swapped(job, "Sigmoid", lambda _: nn.Tanh())


def adapter(job):
    return swapped(job, "Linear", lambda linear: nn.Sequential(linear, nn.Tanh()))


def another_epsilon(job):
    _, adaln, _ = job.last("ConditionedTransitionBlock")
    norm = next(m for m in adaln.modules() if "Norm" in type(m).__name__ and "eps" in vars(m))
    return mock.patch.object(norm, "eps", 30.0)


def bias_on_a_projection(job):
    block = job.last("ConditionedTransitionBlock")[0]
    linear = [m for m in block.modules() if isinstance(m, nn.Linear) and m.bias is None][-1]
    return mock.patch.dict(linear._parameters, bias=nn.Parameter(torch.randn(linear.out_features)))


def dropout_in_what_is_computed_once(job):
    layers = next(m for m in job.denoiser.modules() if isinstance(m, nn.Sequential))
    return mock.patch.dict(layers._modules, {str(len(layers)): nn.Dropout(0.9)})


def one_more_layer_in_a_sequence(job):
    layers = [m for m in job.denoiser.modules() if isinstance(m, nn.Sequential)][-1]
    if job.name == "protenix":  # its only one is among what is computed once
        return swapped(job, "Identity", lambda _: nn.Tanh())
    return mock.patch.dict(layers._modules, {str(len(layers)): nn.Tanh().eval()})


CHANGES = {
    annealed_conditioning: "has a hook",
    hook_deep_inside: "has a hook",
    step_counter: "replaced forward",
    method_on_the_class: "replaced ConditionedTransitionBlock.forward",
    another_activation: "Tanh in place of the model's Sigmoid",
    adapter: "Sequential in place of the model's Linear",
    another_epsilon: "epsilon",
    bias_on_a_projection: "has a bias",
    dropout_in_what_is_computed_once: "training mode",
    one_more_layer_in_a_sequence: "",
}


@each_model
def test_a_change_to_a_denoiser_that_has_been_checked_counts(job):
    unchanged, expected = job.stock, {}
    for change in CHANGES:
        with change(job):
            expected[change] = job()
        assert relative_error(expected[change], unchanged) > 10 * SAME, change
    with job.patch():
        job()
        for change, reason in CHANGES.items():
            _ledger.clear()
            with change(job):
                assert relative_error(job(), expected[change]) < SAME, change
            assert reason in reasons("diffusion") and not fused_steps(), change
        job()
    assert fused_steps() == STEPS and not _ledger.entries.warned_of


@pytest.mark.parametrize("job", ["boltz2"], indirect=True)
def test_training_mode_does_not_matter_to_a_layer_that_never_reads_it(job):
    """einops' layers come out of a copy in that mode."""
    with mock.patch.object(job.last("Rearrange")[0], "training", True), job.patch():
        job()
    assert fused_steps() == STEPS


@each_model
def test_a_forks_later_rollouts_cost_one_of_its_own_steps(job, own_steps):
    expected = job.stock
    with unknown(lambda _: True), job.patch():
        first, second = job(), job()
    assert relative_error(first, expected) < SAME and torch.equal(first, second)
    assert own_steps.call_count == 3 + 1 and fused_steps() == 2 * STEPS


@pytest.mark.parametrize("job", ["boltz2"], indirect=True)
@pytest.mark.parametrize(
    "change",
    [
        "if len(a) > 2: a = a * 1.1",
        "if len(a) > 2 and times[0] < -1: a = -a",
        "a = a * (1 + (len(a) > 2) * 30 * (-100 * (4 * times[0]).exp()).exp())",  # at the end
        "a = a * (1 + 0.1 * feats['token_pad_mask'].new_tensor(len(a) > 2))",
    ],
)
def test_what_only_a_forks_later_job_meets_counts(job, change):
    old = "a = self.a_norm(a)"
    unchanged = job(**at_once(3))
    with Edit("", "boltz.model.modules.diffusionv2", old, f"{old}\n{change}").applied():
        expected = job(**at_once(3))
        with job.patch():
            job(**at_once(2))  # of the same configuration
            assert fused_steps() == STEPS
            found = job(**at_once(3))
    assert relative_error(found, expected) < SAME < relative_error(unchanged, expected)


def test_a_fork_may_remember_its_chunk_sizes(job):
    tuners = [vars(m).get("chunk_size_tuner") for m in job.denoiser.modules()]
    memories = [tuner.cached_chunk_sizes for tuner in tuners if tuner]
    for memory in memories:
        memory.clear()
    with unknown(lambda _: True), job.patch():
        job()
    assert any(memories) and fused_steps() == STEPS


def test_a_fork_that_lacks_the_memory_for_its_check_is_kept_in_that_job(job, own_steps):
    expected, own_steps.side_effect = job.stock, torch.cuda.OutOfMemoryError
    with unknown(lambda _: True), job.patch():
        assert relative_error(job(), expected) < SAME
        assert "cannot be checked" in reasons("diffusion") and not fused_steps()
        own_steps.side_effect = None
        job()
    assert fused_steps() == STEPS


@pytest.mark.parametrize("job", ["boltz2"], indirect=True)
def test_a_change_to_a_forks_denoiser_counts(job):
    for change in CHANGES:
        with change(job):
            expected = job()
        with unknown(lambda name: name.endswith("transformersv2")), job.patch():
            with change(job):
                assert relative_error(job(), expected) < SAME, change
        rollout.forget()
        fingerprint.forget()


@pytest.mark.parametrize("job", ["boltz2"], indirect=True)
def test_a_setting_that_a_forks_sampler_changes_between_steps_counts(job):
    old = "t_hat = sigma_tm * (1 + gamma)"
    new = f"{old}\nself.score_model.a_norm.eps = 10.0 if step_idx == {STEPS - 2} else 1e-5"
    unchanged = job.stock
    with Edit("", "boltz.model.modules.diffusionv2", old, new).applied():
        expected = job()
        with job.patch():
            found = job()
    assert relative_error(found, expected) < SAME < relative_error(unchanged, expected)
    assert "settings change from step to step" in reasons("diffusion")


@contextlib.contextmanager
def between_steps(action):
    """As steering may. OpenFold3 draws each step's noise before it calls the denoiser."""
    draw, steps = torch.randn_like, itertools.count()

    def act_and_draw(*arguments, **named):
        action(next(steps))
        return draw(*arguments, **named)

    with mock.patch.object(torch, "randn_like", act_and_draw):
        yield


@pytest.mark.parametrize("what", ["weight", "weight's data", "input", "entry of the batch"])
def test_a_write_between_steps_counts(job, what):
    weight = job.last("Linear")[0].weight
    saved, first_write = weight.detach().clone(), 2 if what == "weight" else 1

    def run():
        options = copy.deepcopy(job.sampling.options)
        weight.data.copy_(saved)
        batch = options["batch"]
        write = {
            "weight": lambda: weight.detach().mul_(0.5),
            "weight's data": lambda: weight.data.mul_(0.5),
            "input": lambda: options["si_trunk"].add_(1),
            "entry of the batch": lambda: batch.update(ref_pos=2 * batch["ref_pos"]),
        }[what]
        with between_steps(lambda step: step < first_write or write()):
            return job(**options)

    with torch.inference_mode():  # where PyTorch counts no write to the inputs
        expected = run()
        with job.patch():
            assert relative_error(run(), expected) < SAME
    assert relative_error(job(), expected) > 1e-3
    assert fused_steps() == first_write and "step" in reasons("diffusion")


def test_an_uncounted_write_in_a_later_rollout_voids_it(job, capsys):
    weight = job.last("Linear")[0].weight
    with job.patch():
        job()
        with between_steps(lambda step: step != 2 or weight.data.mul_(2)):
            found = job()
    assert relative_error(found, job()) < SAME and fused_steps() == STEPS
    assert "something writes to its weights" in capsys.readouterr().err
