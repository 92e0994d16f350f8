"""A probe stands for another length if, and only if, the layer does the same there."""

import random
from unittest import mock

import pytest

torch = pytest.importorskip("torch")

import attnjit
import plain_kernels
from attnjit import _ledger, _patch
from attnjit.torch import _operators, patch_layer
from attnjit.torch._measure import relative_error
from attnjit.torch._recognition import hollow, lengths, probes
from real_models import pair_block, pair_inputs, randomised, reasons
from source_edits import unknown

nn = torch.nn
SAME = 2e-5
SHORT, LONG = 17, 24  # both are longer than a small probe, and the edits begin between them


@pytest.fixture
def probed(monkeypatch):
    """Gives the part and the length of each probe at full size since it was last called."""
    plain_kernels.stand_in(monkeypatch)
    monkeypatch.setattr(probes, "at_full_size", spy := mock.Mock(wraps=probes.at_full_size))
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high")

    def since_last():
        calls = [(call.args[0].part, call.args[1].tensors[0].shape[1]) for call in spy.mock_calls]
        spy.reset_mock()
        return calls

    with torch.no_grad():
        yield since_last


def run_block(call, tokens, **options):
    torch.manual_seed(0)
    return call(*pair_inputs(tokens=tokens), **options)


@pytest.mark.parametrize(
    ("package", "options", "again"),
    [
        ("boltz", {}, []),
        ("boltz", {"chunk_size_tri_attn": 4}, []),
        ("openfold3", {"chunk_size": 4}, []),
        ("protenix", {}, []),
        ("protenix", {"inplace_safe": True}, [("trimul", LONG + 1)] * 2),
    ],
)
def test_a_block_is_not_probed_again_at_a_new_length(probed, package, options, again):
    call = pair_block(package)[1]
    expected = run_block(call, LONG + 1, **options)
    with unknown(lambda _: True), _patch.patch_model(package, "tf32"):
        run_block(call, 10, **options)
        assert ("pair block", 10) in probed()
        assert relative_error(run_block(call, LONG + 1, **options), expected) < SAME
    assert probed() == again and _ledger.entries.replaced == {"pair block": 2}


def in_pieces(update, _, skipped=None, changed=None):
    out = torch.zeros_like(update)
    for start in range(0, update.shape[1], 4):
        if start != skipped:
            piece = update[:, start : start + 4]
            out[:, start : start + 4] = piece * (-1 if start == changed else 1)
    return out


def zeroed(update, index):
    update[index] = 0
    return update


def count(mask):
    return mask.new_ones(mask.shape).sum(-1)[..., None, None]


SAME_AT_ANY_LENGTH = {
    "nothing": lambda u, _: u,
    "reshape": lambda u, _: u.reshape(u.shape[1] * u.shape[2], -1).view(u.shape),
    "mean over a count": lambda u, m: u + 0 * (u / (count(m) + 1e-3).clamp(min=1)),
    "mean over the length": lambda u, m: u + 0 * (u / m.shape[1] / float(m.shape[1])),
    "pieces": in_pieces,
}
DORMANT_WHEN_SHORT = {
    "branch": lambda u, _: -u if u.shape[1] > 20 else u,
    "branch on len": lambda u, _: -u if len(u[0]) > 20 else u,
    "branch on numel": lambda u, m: -u if m.numel() > 400 else u,
    "branch on a multiple": lambda u, _: -u if u.shape[1] % 8 == 0 else u,
    "branch on a stride": lambda u, _: -u if u.stride(1) > 20 * 64 else u,
    "factor": lambda u, _: u * (1 + u.shape[1] // 20),
    "other dimension": lambda u, _: u.transpose(1, 2 if u.shape[1] > 20 else 1),
    "other operand": lambda u, _: (u * 1, u * 2)[u.shape[1] > 20] * 1,
    "open slice": lambda u, _: zeroed(u, (slice(None), slice(20, None))),
    "closed slice": lambda u, _: zeroed(u, (..., slice(20, 99), slice(None))),
    "slice up to a quotient": lambda u, _: zeroed(u, (0, slice(u.shape[1] // 20))),
    "crop": lambda u, _: pad_to(u[:, :20], u),
    "split": lambda u, _: pad_to(u.split(20, 1)[0], u),
    "positions": lambda u, _: u * (torch.arange(u.shape[2]) < 20)[:, None],
    "count": lambda u, m: u * (count(m) < 20),
    "count in a ReLU": lambda u, m: u * (1 + (count(m) - 20).relu()),
    "count in a clamp": lambda u, m: u + 9 * (u / count(m).clamp(max=20) - u / count(m)),
    "size in a ReLU": lambda u, m: u * (1 + (m * m.shape[1] - 20).relu())[..., None],
    "late piece": lambda u, m: in_pieces(u, m, changed=20),
    "missing piece": lambda u, m: in_pieces(u, m, skipped=20),
    "draw": lambda u, _: u + 0 * (random.random() if u.shape[1] > 20 else 0.5),
}


def pad_to(part, whole):
    out = torch.zeros_like(whole)
    out[:, : part.shape[1]] = part
    return out


class Transition(nn.Module):
    def __init__(self, edit):
        super().__init__()
        self.norm, self.edit = nn.LayerNorm(64), edit
        self.a, self.b, self.out = (nn.Linear(64, 64, bias=False) for _ in range(3))

    def forward(self, z, mask):
        y = self.norm(z)
        return self.edit(self.out(nn.functional.silu(self.a(y)) * self.b(y)), mask)


def arguments(layer, _):
    return dict(norm=layer.norm, a=layer.a, b=layer.b, out=layer.out)


def run_jobs(edit, tokens, to_arguments=arguments):
    """Holds each job against the layer's own result, and against its draws."""
    layer = randomised(Transition(edit))

    def run():
        random.seed(0)
        return [run_block(layer, length) for length in tokens], random.random()

    expected = run()
    with patch_layer(Transition, "transition", to_arguments):
        found = run()
    assert relative_error(found[0], expected[0]) < SAME and found[1] == expected[1]


@pytest.mark.parametrize("name", SAME_AT_ANY_LENGTH)
def test_one_probe_serves_every_length(probed, name):
    run_jobs(SAME_AT_ANY_LENGTH[name], (SHORT, LONG, 9, 64))  # the last is also the channels'
    assert probed() == [("transition", SHORT)] and _ledger.entries.replaced == {"transition": 4}


@pytest.mark.parametrize("name", DORMANT_WHEN_SHORT)
@pytest.mark.parametrize("tokens", [(SHORT, LONG), (LONG, SHORT)])
def test_what_only_a_long_input_meets_keeps_the_layer_there(probed, monkeypatch, name, tokens):
    monkeypatch.setattr(lengths, "_SHORT_LENGTHS", (SHORT,))
    run_jobs(DORMANT_WHEN_SHORT[name], tokens)
    assert ("transition", LONG) in probed() and _ledger.entries.replaced == {"transition": 1}


def test_a_long_first_job_is_probed_at_a_shorter_length(probed, monkeypatch):
    monkeypatch.setattr(lengths, "_SHORT_LENGTHS", (SHORT,))
    run_jobs(in_pieces, (LONG,))
    assert probed() == [("transition", SHORT)] and _ledger.entries.replaced == {"transition": 1}


def test_a_job_whose_kernels_serve_its_own_length_alone_is_probed_there(probed, monkeypatch):
    def only_long(operation, given, precision):
        if given["x"].shape[1] != LONG:
            raise attnjit.Error("no such kernel", "not_cached")
        return run(operation, given, precision)

    run = _operators.run
    monkeypatch.setattr(_operators, "run", only_long)
    monkeypatch.setattr(lengths, "_SHORT_LENGTHS", (SHORT,))
    run_jobs(in_pieces, (LONG,))
    assert probed()[-1] == ("transition", LONG) and _ledger.entries.replaced == {"transition": 1}


def test_a_mapping_that_is_wrong_only_for_a_long_input_keeps_the_layer_there(probed):
    def to_arguments(layer, call):
        return arguments(layer, call) | {"residual": call["z"].shape[1] > 20}

    run_jobs(SAME_AT_ANY_LENGTH["nothing"], (SHORT, LONG), to_arguments)
    assert "differs" in reasons("transition") and _ledger.entries.replaced == {"transition": 1}


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize(
    ("function", "shapes", "others"),
    [
        (nn.functional.linear, [(2, 7, 5), (9, 5)], ()),
        (nn.functional.layer_norm, [(5, 5, 5)], ((5,),)),
        (torch.matmul, [(3, 1, 7, 5), (4, 5, 7)], ()),
        (torch.mul, [(7, 1, 5), (9, 1)], ()),
        (torch.softmax, [(7, 5)], (-1,)),
        (torch.sum, [(7, 5, 7)], (0,)),
        (torch.std, [(7, 5)], ()),
        (torch.Tensor.new_zeros, [(7, 5)], ((3, 4),)),
        (torch.Tensor.new_ones, [(7, 5)], (3, 4)),
        (torch.Tensor.repeat_interleave, [(7, 5)], (3, 0)),
        (nn.functional.scaled_dot_product_attention, [(2, 4, 7, 8), *[(2, 4, 9, 8)] * 2], ()),
    ],
)
def test_a_hollow_result_has_the_real_ones_shape_and_dtype(
    device, function, shapes, others, autocast
):
    real = [torch.randn(shape, device=device) for shape in shapes]
    with torch.autocast(device, torch.bfloat16, enabled=autocast):
        expected = function(*real, *others)
        found = hollow.run(function, function.__name__, (*map(hollow.like, real), *others), {})
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert found.untyped_storage().nbytes() == found.itemsize
