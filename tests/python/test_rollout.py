"""Who serves a denoiser inside the real samplers, and that the result is always the model's own."""

import contextlib
import copy
import functools
import itertools
from unittest import mock

import pytest

torch = pytest.importorskip("torch")

import attnjit
import plain_diffusion
import plain_kernels
from attnjit import _ledger, _patch
from attnjit.torch import _measure
from attnjit.torch._diffusion import inputs, library
from attnjit.torch._diffusion.denoiser import FusedDenoiser
from attnjit.torch._measure import relative_error
from attnjit.torch._patching import rollout, step_check
from attnjit.torch._precision import float32_precision
from attnjit.torch._recognition import fingerprint
from denoisers import Sampling, description_of
from real_models import PACKAGES, reasons
from source_edits import Edit, unknown

nn = torch.nn
STEPS = 4
SAME = 2e-5

pytestmark = pytest.mark.one_case_on_older_pytorch
each_model = pytest.mark.parametrize("job", PACKAGES, indirect=True)


@functools.cache
def _stock(name):
    return Sampling.of(name, STEPS).run()


class Job:
    """A short rollout of the sampler alone. Whatever a test does to the weights is undone."""

    def __init__(self, name, trace):
        self.name, self.trace, self.sampling = name, trace, Sampling.of(name, STEPS)
        self.denoiser = self.sampling.denoiser

    def patch(self, precision="tf32", **options):
        return _patch.patch_model(PACKAGES[self.name], precision, **options)

    def __call__(self, **options):
        return self.sampling.run(**options)

    @property
    def stock(self):
        """The result of the model as it comes. Ask before changing it."""
        return _stock(self.name)

    def last(self, kind):
        """The denoiser's last module whose class has this in its name, with its parent and name."""
        children = ((m, *child) for m in self.denoiser.modules() for child in m.named_children())
        parent, name, module = [c for c in children if kind in type(c[2]).__name__][-1]
        return module, parent, name


@pytest.fixture
def job(request, monkeypatch):
    plain_kernels.stand_in(monkeypatch)
    job = Job(getattr(request, "param", "openfold3"), plain_diffusion.stand_in(monkeypatch))
    weight = job.last("Linear")[0].weight
    saved = weight.detach().clone()
    yield job
    weight.data.copy_(saved)


@pytest.fixture
def own_steps(monkeypatch):
    """Those that are run only to check or to time."""
    spy = mock.Mock(wraps=step_check._own_step)
    monkeypatch.setattr(step_check, "_own_step", spy)
    return spy


def at_once(samples):
    """Boltz's options."""
    return {"multiplicity": samples, "max_parallel_samples": samples}


def fused_steps():
    return _ledger.entries.replaced["diffusion"]


@each_model
def test_a_rollout_is_the_models_own_and_is_checked_only_the_first_time(job, own_steps):
    expected = job.stock
    with job.patch():
        first = job()
        assert own_steps.call_count == 3  # the first step, again for its time, and the last
        second = job()
    assert own_steps.call_count == 3 and torch.equal(first, second)
    assert relative_error(first, expected) < SAME
    assert fused_steps() == 2 * STEPS and not _ledger.entries.kept


@pytest.mark.parametrize(
    ("job", "options", "chunks"),
    [
        ("boltz2", {"multiplicity": 7}, 3),
        ("boltz1", {"multiplicity": 6}, 2),  # its own code fails on chunks of different sizes
        ("protenix", {"N_sample": 7}, 2),
    ],
    indirect=["job"],
)
def test_samples_in_chunks(job, options, chunks):
    expected = job(**options)
    with job.patch():
        assert relative_error(job(**options), expected) < SAME
    assert fused_steps() == STEPS * chunks
    assert job.trace.calls.count("atom_conditioning") == 2  # the encoder's and the decoder's


def test_a_changed_weight_counts_at_once_and_is_checked_again(job, own_steps):
    with job.patch():
        before = job()
        job.last("Linear")[0].weight.data.mul_(2)
        found = job()
    assert relative_error(found, job()) < SAME < 1e-2 < relative_error(found, before)
    assert own_steps.call_count == 6 and fused_steps() == 2 * STEPS


def test_another_configuration_is_checked_too(job, own_steps):
    with job.patch(None):
        job()
        torch.set_float32_matmul_precision("high")
        job()
        job(no_rollout_samples=4)
    assert own_steps.call_count == 9


@pytest.mark.parametrize(
    ("setting", "given", "used"),
    [
        ("highest", None, "full"),
        ("high", None, "tf32"),
        ("high", "full", "full"),
        ("highest", "tf32", "tf32"),
        ("highest", "bf16", "tf32"),
    ],
)
def test_the_precision_is_the_models_unless_the_user_names_one(
    job, monkeypatch, setting, given, used
):
    torch.set_float32_matmul_precision(setting)
    seen, rows = [], inputs.in_rows
    monkeypatch.setattr(inputs, "in_rows", lambda *a: seen.append(float32_precision()) or rows(*a))
    with job.patch(given):
        job()
    assert job.trace.precisions == {used}
    assert used == "tf32" or seen == ["full"]  # of PyTorch's own products in the set-up


@pytest.mark.filterwarnings("ignore:(?s).*autocast")
@pytest.mark.parametrize("job", ["protenix"], indirect=True)
def test_under_autocast_it_is_nearer_to_float32_than_the_model(job, cpu_autocast, monkeypatch):
    """Protenix leaves autocast on for its longest jobs, whose trunk's outputs are bfloat16."""
    exact = job.stock
    monkeypatch.setattr(job.sampling.sampler.configs.skip_amp, "sample_diffusion", False)
    rounded = {name: job.sampling.options[name].bfloat16() for name in ("pair_z", "s_trunk")}
    with torch.autocast("cpu", torch.bfloat16):
        own = job(**rounded)
        with job.patch(None):
            found = job(**rounded)
    assert fused_steps() == STEPS and job.trace.precisions == {"tf32"}
    assert relative_error(found, exact) < relative_error(own, exact)


# ---- Changes to the model ----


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


# ---- Faults of attnjit's ----


def spoil(monkeypatch, spoilt):
    """Passes the result of each fused step, its noisy input and its number through `spoilt`."""
    own, calls = FusedDenoiser.__call__, []

    def call(self, x, noise_level):
        calls.append(noise_level)
        out, tokens = own(self, x, noise_level)
        return spoilt(out, x, len(calls)), tokens

    monkeypatch.setattr(FusedDenoiser, "__call__", call)
    return calls


@each_model
@pytest.mark.parametrize("step", ["first", "last"])
def test_a_mismatch_reaches_no_output(job, monkeypatch, capsys, step):
    def spoilt(out, x, call):
        if step == "first":
            return out * 1.1
        return out if call <= 2 else out + 0.1 * (out - x)  # the first runs twice

    expected, calls = job.stock, spoil(monkeypatch, spoilt)
    with job.patch():
        for _ in range(2):
            assert relative_error(job(), expected) < SAME
    assert len(calls) == (2 if step == "first" else STEPS + 1)  # the second job does not try again
    assert not fused_steps() and f"{step} step is off by" in reasons("diffusion")
    assert capsys.readouterr().err.count("falls back to the model's own diffusion") == 1


def test_an_overflow_in_a_later_rollout_reaches_no_output(job, monkeypatch):
    expected = job.stock
    spoil(monkeypatch, lambda out, _, call: out * (torch.inf if call == STEPS + 3 else 1))
    with job.patch():
        assert max(relative_error(job(), expected) for _ in range(3)) < SAME
    assert fused_steps() == 2 * STEPS and "not finite" in reasons("diffusion")


def failing(error):
    return mock.Mock(side_effect=error)


@each_model
def test_an_operation_that_is_refused_falls_back_with_one_line_and_is_not_tried_again(
    job, monkeypatch, capsys
):
    expected, bind = job.stock, failing(attnjit.Error("no such width", "unsupported"))
    monkeypatch.setattr(library, "bind", bind)
    with job.patch():
        assert max(relative_error(job(), expected) for _ in range(2)) < SAME
    assert bind.call_count == 1 and _ledger.entries.kept["diffusion"] == {
        "no such width": 2 * STEPS
    }
    assert capsys.readouterr().err.count("\n") == 1


@each_model
def test_a_lack_of_memory_in_a_later_step_leaves_the_rest_to_the_model(job, monkeypatch):
    def spoilt(out, _, call):
        if call == 4:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")
        return out

    expected = job.stock
    spoil(monkeypatch, spoilt)
    with job.patch():
        assert max(relative_error(job(), expected) for _ in range(2)) < SAME
    assert fused_steps() == 2 + STEPS


def test_an_error_of_the_device_is_raised(job, monkeypatch):
    monkeypatch.setattr(library, "bind", failing(attnjit.Error("illegal address", "device_error")))
    with job.patch(), pytest.raises(attnjit.Error, match="illegal address"):
        job()


@pytest.mark.parametrize("verify", [False, True])
def test_a_job_too_large_for_the_models_own_step_runs_says_so_and_does_not_pass_verify(
    job, monkeypatch, capsys, verify
):
    expected = job.stock
    monkeypatch.setattr(step_check, "_own_step", failing(torch.cuda.OutOfMemoryError()))
    with job.patch(verify=verify):
        assert relative_error(job(), expected) < SAME
    checks = [check for check in _ledger.entries.checks if check.part == "diffusion"]
    assert fused_steps() == STEPS and len(checks) == 2 * verify
    assert not [check for check in checks if check.error <= check.bound]
    assert capsys.readouterr().err.count("cannot check this job's diffusion") == 1


@pytest.mark.parametrize(
    ("job", "options"),
    [("openfold3", {}), ("protenix", {}), *((f"boltz{n}", at_once(2)) for n in "12")],
    indirect=["job"],
)
@pytest.mark.parametrize("is_right", [True, False])
def test_a_job_too_large_for_all_samples_is_checked_on_one(job, monkeypatch, options, is_right):
    def own_step(call):
        if call.options[description_of(job.name).coordinates].shape[-3] > 1:
            raise torch.cuda.OutOfMemoryError
        return run(call)

    expected, run = job(**options), step_check._own_step
    monkeypatch.setattr(step_check, "_own_step", own_step)
    spoil(monkeypatch, lambda out, *_: out * (1 if is_right else 1.1))
    with job.patch():
        assert relative_error(job(**options), expected) < SAME
    assert fused_steps() == STEPS * is_right and "unchecked step" not in _ledger.entries.warned_of


def test_a_check_that_lacked_the_memory_is_made_in_the_next_job(job, own_steps):
    own_step = own_steps.side_effect
    with job.patch():
        own_steps.side_effect = torch.cuda.OutOfMemoryError
        job()
        own_steps.side_effect = own_step
        own_steps.reset_mock()
        job()
    assert own_steps.call_count == 3 and fused_steps() == 2 * STEPS


@pytest.mark.parametrize(("seconds", "steps"), [(0.011, 2 * STEPS), (0.02, 0)])
def test_a_fused_step_that_is_clearly_slower_gives_way(
    job, races, monkeypatch, own_steps, seconds, steps
):
    def timed(function, _):
        before = own_steps.call_count
        return function(), 0.01 if own_steps.call_count > before else seconds

    expected = job.stock
    monkeypatch.setattr(_measure, "timed", timed)
    monkeypatch.setattr("attnjit.torch._patching.race.can_run", lambda _: False)
    with job.patch():
        assert max(relative_error(job(), expected) for _ in range(2)) < SAME
    assert fused_steps() == steps and len(_ledger.entries.races) == 1
    assert steps or "faster than attnjit's" in reasons("diffusion")


# ---- Switches ----


@pytest.mark.parametrize("part", ["diffusion", "attention", "atom attention", "graphs"])
def test_keeping_a_part_inside_keeps_the_denoiser_and_does_not_trip_strict(job, monkeypatch, part):
    monkeypatch.setenv("ATTNJIT_KEEP", part)
    monkeypatch.setenv("ATTNJIT_STRICT", "1")
    with job.patch():
        job()
    assert fused_steps() == (STEPS if part == "graphs" else 0)
    assert part == "graphs" or reasons("diffusion") == _ledger.ASKED


def test_strict_ends_a_job_whose_denoiser_has_to_be_kept(job, monkeypatch):
    monkeypatch.setenv("ATTNJIT_STRICT", "1")
    monkeypatch.setattr(library, "bind", failing(attnjit.Error("no such width", "unsupported")))
    with job.patch(), pytest.raises(_ledger.StrictFailure, match="diffusion: no such width"):
        job()


@each_model
@pytest.mark.parametrize("rounded", [False, True])
def test_verify_passes_the_first_and_last_steps_unless_they_are_less_exact_than_asked(
    job, monkeypatch, rounded
):
    if rounded:
        spoil(monkeypatch, lambda out, x, _: out + 2e-3 * (out - x if x.std() < 100 else out))
    with job.patch("full", verify=True):
        job()
    checks = [check for check in _ledger.entries.checks if check.part == "diffusion"]
    assert [check.call.split(", ")[-1] for check in checks] == ["first step", "last step"]
    assert [check.error <= check.bound for check in checks] == [not rounded] * 2
