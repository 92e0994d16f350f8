"""Recording, hoisting and replaying small functions. Each must give what it gives on its own."""

import random
import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from torch.nn.functional import linear

import plain_kernels
from attnjit import _ledger
from attnjit.torch import _measure, attention
from attnjit.torch._replay import graph, hoist, rollout
from attnjit.torch._replay.merge import merge_linears
from attnjit.torch._replay.pack import pack_biases
from attnjit.torch._replay.program import Program
from attnjit.torch._replay.schedule import schedule
from attnjit.torch._replay.tape import record
from real_models import reasons


def replayed(function, device, steps=5):
    """Returns how often Python ran the function."""
    calls, w = [], torch.randn(8, 8, device=device)

    def counted(x, t):
        calls.append(None)
        return function(x, t, w)

    schedule_of_noise = torch.rand(steps, device=device)
    with torch.no_grad(), rollout.Rollout("f") as run:
        results = []
        for t in schedule_of_noise:
            x, t = torch.randn(8, 8, device=device), t.expand(8)
            results.append((run.step(counted, (x, t), w), function(x, t, w)))
        assert run.finish() is None
    for found, expected in results:  # late, so that a result that a later step overwrote is seen
        torch.testing.assert_close(found, expected)
    return len(calls)


def added_in_place(x, t, w):
    total = w.sin()
    total += x
    return total * t


def changed_after_use(x, t, w):
    scale = w.cos()
    y = x * scale
    scale.mul_(2)
    return y + scale


def written_through_a_view(x, t, w):
    out = w.new_zeros(16, 8)
    out[:8] = w @ w
    out[8:].mT[2:4] = x[:2]
    return {"out": out[4:12], "fixed": w + 1, "given": x}


def sized_by_a_fixed_value(x, t, w):
    return x[:, : int((w[0] > 0).sum()) + 1].sum(1) + t


def summed_in_segments(x, t, w):
    lengths = torch.full((4,), 2, device=x.device)
    return torch.segment_reduce(x, "sum", lengths=lengths, axis=0)


def mixed_precision(x, t, w):
    with torch.autocast(x.device.type, torch.bfloat16):
        return (x @ w).softmax(-1)


def branched(x, t, w):
    gates = [(t * (w + i)).sigmoid() for i in range(6)]
    for gate in gates:
        x = x + gate * ((x @ w).tanh() + (x @ w.mT).sin() * (w @ x).cos())
    return x


def with_sibling_layers(x, t, w):
    q, k, v = linear(x, w, w[0]), linear(x, w.mT), linear(x, w.mT, w[:, 1])
    k.sigmoid_()
    y = q * k[2:3] + v.mT
    before = linear(y, w)
    y += t
    return {"sum": before + linear(y, w) - linear(y, w.mT) + linear(y, x), "v": v}


@pytest.mark.parametrize(
    "function",
    [
        with_sibling_layers,
        added_in_place,
        changed_after_use,
        written_through_a_view,
        sized_by_a_fixed_value,
        summed_in_segments,
        mixed_precision,
        branched,
    ],
)
def test_python_runs_only_the_first_two_steps_and_the_last(device, function):
    assert replayed(function, device) == 3
    assert list(_ledger.entries.replaced) == ["f"] and not _ledger.entries.kept


def test_layers_are_joined_if_their_input_is_the_same_and_their_weights_are_fixed():
    x, t, w = torch.randn(8, 8), torch.randn(8), torch.randn(8, 8)
    _, tape = record(lambda x, t: with_sibling_layers(x, t, w), [x, t])
    each = hoist.split(merge_linears(tape), 1 << 20).each
    assert [step.operator for step in each].count(torch.ops.aten.linear.default) == 2
    shapes = [step.results[0].geometry[0] for step in each]
    assert [shape for shape in shapes if len(shape) == 3] == [(3, 8, 8), (2, 8, 8)]


@pytest.mark.parametrize("precision", ["full", "tf32"])
@pytest.mark.parametrize(("budget", "packs_once"), [(1 << 24, 3), (0, 0)])
def test_a_fixed_bias_is_held_packed(device, monkeypatch, precision, budget, packs_once):
    if device == "cpu":
        plain_kernels.stand_in(monkeypatch)
    x, z = torch.randn(2, 3, 4, 37, 48, device=device), torch.randn(2, 37, 37, 12, device=device)
    mask = torch.rand(2, 1, 1, 37, 37, device=device) > 0.2

    def function(x):
        biases = z.permute(0, 3, 1, 2).unsqueeze(1).split(4, dim=2)
        for bias, keep in (
            (biases[0], None),
            (biases[1].expand(2, 3, -1, -1, -1), mask[..., :1, :]),
            (biases[2].sin(), mask),
            (x[..., :37], None),
        ):
            x = x + attention(x, x, x.cos(), bias, keep, gate=x, precision=precision)
        return x

    with torch.no_grad():
        _, tape = record(function, [x])
        tape = pack_biases(tape)
        split = hoist.split(tape, budget)
        program = Program(tape, split)
        x.normal_()
        assert torch.equal(program(), function(x))
    # Two batch entries and four heads of 64 x 64, and one tile.
    assert [buffer.nbytes >= 4 * 8 * 37 * 37 for buffer in split.held] == packs_once * [True]


def unseen_kernel(x, t, w):
    out = torch.empty_like(x)
    with torch._C._DisableTorchDispatch():
        out.copy_(x)
    return out + w


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, t, w: x * float(t[0]), "Python reads a value"),
        (lambda x, t, w: x * (t.tolist()[0] < 2), "Tensor.tolist"),
        (lambda x, t, w: x * float(t.cpu().numpy()[0] < 2), "Tensor.numpy"),
        (lambda x, t, w: x * min(len((x > t[0] - 1).nonzero()), 1), "changes its shape"),
        (lambda x, t, w: x + 0 * torch.rand_like(x), "random numbers"),
        (lambda x, t, w: x + w.clamp_(-1, 1), "changes a tensor from outside"),
        (lambda x, t, w: (x.clone().view(torch.int32) + 1).float(), "two dtypes"),
        (lambda x, t, w: x[x > t[0] * 4 - 2].sum(), "changes its shape"),
        (unseen_kernel, "a replay is off"),
    ],
)
def test_a_function_that_a_tape_cannot_stand_for_runs_as_it_is(device, function, reason):
    assert replayed(function, device) == 5
    assert reason in reasons("f")


class Counting(torch.nn.Module):
    """From its fifth call on, it computes something else."""

    def __init__(self, place):
        super().__init__()
        self.place, self.count, self.seen = place, 0, []

    def forward(self, x):
        if self.place == "attribute":
            self.count += 1
        else:
            self.seen.append(None)
        return x * (2 if max(self.count, len(self.seen)) > 4 else 1)


@pytest.mark.parametrize("place", ["attribute", "list"])
def test_a_module_that_counts_its_steps_runs_as_it_is(device, place):
    module, x = Counting(place), torch.ones(3, device=device)
    with torch.no_grad(), rollout.Rollout("f") as run:
        assert [int(run.step(module, (x,), module)[0]) for _ in range(6)] == [1, 1, 1, 1, 2, 2]
        assert run.finish() is None
    assert "as a counter does" in reasons("f")


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("first_write", [1, 4])
def test_a_write_to_a_fixed_tensor_is_followed_or_voids_the_rollout(device, mode, first_write):
    with mode(), rollout.Rollout("f") as run:
        w, errors = torch.randn(8, 8, device=device), []
        for step in range(6):
            if step >= first_write:
                w.mul_(0.999)  # too little for the comparison with the function to notice
            x = torch.randn(8, 8, device=device)
            errors.append(torch.dist(run.step(lambda x: x * w.exp(), (x,), w), x * w.exp()))
        void = run.finish()
    if mode is torch.inference_mode and first_write == 4:  # PyTorch counts no writes there
        assert "something writes" in void
    else:
        assert void is None and max(errors) == 0 and "something writes" in reasons("f")


def test_the_last_step_is_judged_by_what_it_changes(device):
    hidden = [1.0]

    def nearly_the_input(x):
        return x + 1e-3 * hidden[0] * x.sin()

    with torch.no_grad(), rollout.Rollout("f") as run:
        for step in range(5):
            hidden[0] = 1.0 if step < 3 else 1.5
            run.step(nearly_the_input, (torch.randn(64, device=device),), ())
        assert "at its last step" in run.finish()
    assert not _ledger.entries.replaced


@pytest.mark.parametrize("stage", ["__init__", "__call__"])
def test_an_error_of_the_device_is_never_a_reason_to_fall_back(monkeypatch, stage):
    def fail(*_):
        raise RuntimeError("CUDA error: an illegal memory access was encountered\nmore")

    monkeypatch.setattr(Program, stage, fail)
    with pytest.raises(RuntimeError, match="illegal memory access"):
        replayed(branched, "cpu")


def test_a_lack_of_memory_in_a_late_step_is_one(monkeypatch):
    calls, own = [], Program.__call__

    def run(self):
        calls.append(None)
        if len(calls) == 3:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")
        return own(self)

    monkeypatch.setattr(Program, "__call__", run)
    assert replayed(branched, "cpu") == 5  # of which one checks the only replay
    assert reasons("f") == "OutOfMemoryError: CUDA out of memory"


@pytest.mark.parametrize(("replay_seconds", "calls"), [(0.012, 3), (0.02, 9)])
def test_a_replay_that_is_clearly_slower_gives_way(races, monkeypatch, replay_seconds, calls):
    def timed(function, device):
        return function(), replay_seconds if isinstance(function, Program) else 0.01

    monkeypatch.setattr(_measure, "timed", timed)
    assert replayed(branched, "cpu") == calls


@pytest.mark.parametrize("hip", ["6.4.43484", "7.2.26015", "7.15.0"])
def test_no_version_of_hip_gets_graphs(monkeypatch, hip):
    monkeypatch.setattr(torch.version, "hip", hip)
    assert f"HIP {hip}" in graph.objection(torch.device("cuda"))


@pytest.mark.parametrize(
    "setting",
    ["PYTORCH_NO_CUDA_MEMORY_CACHING=1", "PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync"],
)
def test_another_allocator_gets_no_graph(gpu, setting):
    code = "from test_replay import *; replayed(branched, 'cuda'); print(reasons('graphs'))"
    command = ["env", setting, sys.executable, "-c", code]
    folder = Path(__file__).parent
    assert "caching allocator" in subprocess.check_output(command, cwd=folder, text=True)


def test_memory_is_released_only_once_the_gpu_is_idle(gpu, monkeypatch):
    idle, empty_cache = [], torch.cuda.empty_cache

    def slow(x, t, w):
        large = x.repeat(512, 512)
        return branched(x, t, w) + (large @ large @ large)[:8, :8]

    def checked():
        streams = [torch.cuda.default_stream(), *graph._side_streams(torch.device("cuda", 0))]
        idle.append(all(stream.query() for stream in streams))
        empty_cache()

    monkeypatch.setattr(torch.cuda, "empty_cache", checked)
    replayed(slow, gpu)
    assert idle == [True, True]


def test_other_fixed_arguments_get_another_tape(device):
    weights = [torch.randn(8, device=device) for _ in range(6)]
    with torch.no_grad(), rollout.Rollout("f") as run:
        for w in weights * 4:
            x = torch.randn(8, device=device)
            assert torch.equal(run.step(lambda x, w=w: x + w * 2, (x,), {"w": w}), x + w * 2)
    assert "arguments change" in reasons("f")


@pytest.mark.parametrize(("budget", "held"), [(1024, 4), (1023, 3), (512, 2), (256, 1), (255, 0)])
def test_hoisting_holds_no_more_than_its_budget(budget, held):
    x, w = torch.randn(8, 8), torch.randn(8, 8)  # 256 bytes each

    def function(x):
        shared = w.exp()
        return sum(x * (shared + i) for i in range(4))

    expected, tape = record(function, [x])
    split = hoist.split(tape, budget)
    assert len(split.held) == held
    assert torch.equal(Program(tape, split)(), expected)


@pytest.mark.parametrize("seed", range(20))
def test_streams_order_all_that_touch_the_same_memory(seed):
    def function(x, t):
        chance, values = random.Random(seed), [x + 1, t + 1, t + 2]
        for _ in range(60):
            a, b = chance.choice(values[-8:]), chance.choice(values)
            values.append(a.add_(b) if chance.random() < 0.3 else a * b)
        return values[-1]

    _, tape = record(function, [torch.ones(1), torch.ones(1)])
    slots = schedule(tape.steps, (), 4, tape.inputs[0])
    follows = []
    for index, slot in enumerate(slots):
        direct = [i for i in range(index) if slots[i].stream == slot.stream] + slot.waits
        follows.append(set(direct).union(*(follows[i] for i in direct)))
        touched = {*slot.step.reads, *slot.step.writes}
        for i, other in enumerate(slots):
            uses = {*other.step.reads, *other.step.writes}
            conflict = touched & set(other.step.writes) or uses & set(slot.step.writes)
            if (i < index and conflict) or uses & set(slot.frees):
                assert i in follows[index]
        for buffer in slot.frees:
            assert next(s for s in slots if buffer in s.step.writes).stream == slot.stream
    assert len({slot.stream for slot in slots}) > 2 and any(slot.frees for slot in slots)


@pytest.mark.parametrize("noticed", [True, False], ids=["before", "inside the capture"])
def test_a_failed_capture_costs_only_the_graph(gpu, monkeypatch, noticed):
    if not noticed:
        monkeypatch.setattr(graph, "_warm_up", lambda function: function())
    assert replayed(lambda x, t, w: x[w > 0] * 2, gpu) == 3
    assert list(_ledger.entries.kept) == ["graphs"]
    assert replayed(branched, gpu) == 3  # which draws random numbers, and captures
    assert list(_ledger.entries.kept) == ["graphs"]


def test_a_rollout_returns_its_memory(gpu):
    replayed(branched, gpu)
    before = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    replayed(branched, gpu)
    assert (torch.cuda.memory_allocated(), torch.cuda.memory_reserved()) == before
