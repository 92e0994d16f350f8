"""An edit of a model's text leaves it replaced, and an edit of its mathematics is never lost."""

import functools
import re

import pytest

torch = pytest.importorskip("torch")

import other_models
import plain_kernels
from attnjit import _ledger, _patch
from attnjit.torch._measure import relative_error
from denoisers import Sampling
from real_models import PACKAGES, hard_job, load, pair_block, pair_inputs
from source_edits import Edit, unknown

SAME = 2e-5
LONG = 20  # tokens, which is more than a small probe has
STEPS = 5


def edits(module, **by_name):
    return [Edit(name.replace("_", " "), module, *change) for name, change in by_name.items()]


def after(statement, addition):
    return statement, f"{statement}\n{addition}"


def before(statement, addition):
    return statement, f"{addition}\n{statement}"


BOLTZ, OPENFOLD3, PROTENIX = "boltz.model", "openfold3.core.model", "protenix.model"
BOLTZ_MASK = "x = x * mask.unsqueeze(-1)"
MASK_BIAS = "mask_bias = (self.inf * (mask - 1))[..., :, None, None, :]"

LAYER_TEXT = [
    *edits(
        f"{BOLTZ}.layers.triangular_mult",
        comment=("# Apply mask", "# Leave the padding out"),
        renamed_variable=("x_in", "normed"),
        exchanged_factors=(BOLTZ_MASK, "x = mask[..., None] * x"),
    ),
    *edits(f"{BOLTZ}.layers.transition", function=("self.silu(", "nn.functional.silu(")),
    *edits(
        f"{OPENFOLD3}.layers.triangular_attention",
        rewritten_mask=("self.inf * (mask - 1)", "(1 - mask) * -self.inf"),
        assertion=before(MASK_BIAS, "assert x.shape[-2] == x.shape[-3]"),
    ),
    *edits(f"{OPENFOLD3}.primitives.dropout", comment=("import torch", "#\nimport torch")),
    *edits(f"{PROTENIX}.triangular.triangular", in_place=("x = x * g", "x *= g")),
    *edits(f"{PROTENIX}.modules.primitives", spelt_out=("F.silu(a, True)", "a * a.sigmoid()")),
]
LAYER_MATHEMATICS = [
    *edits(
        f"{BOLTZ}.layers.triangular_mult",
        dropped_mask=(BOLTZ_MASK, "pass"),
        transposed_mask=(BOLTZ_MASK, "x = x * mask.mT.unsqueeze(-1)"),
        transpose=("bikd,bjkd->bijd", "bikd,bjkd->bjid"),
        epsilon_of_the_output=(
            "self.norm_out(x)",
            "torch.layer_norm(x, x.shape[-1:], self.norm_out.weight, self.norm_out.bias, 1e-2)",
        ),
        long_input=after(BOLTZ_MASK, f"if x.shape[1] >= {LONG}: x = x * x"),
        long_input_without_a_branch=after(BOLTZ_MASK, f"x[:, :, {LONG - 4}:] = 0"),
        long_input_and_slight=after("x_in = x", f"if x.shape[1] >= {LONG}: x_in = x_in * 1.002"),
        late_call=after("x_in = x", "calls[0] += 1\nif calls[0] > 2: x_in = -x_in"),
        late_call_of_a_layer=after(
            "x_in = x", "self.calls = getattr(self, 'calls', 0) + 1\nx_in = x_in * self.calls"
        ),
        large_values=before("x = self.norm_in(x)", "x = x.clamp(max=60)"),
        random_draw=after("x_in = x", "torch.rand(1)"),
    ),
    *edits(
        f"{BOLTZ}.layers.triangular_attention.utils",
        helper=("zero_index + i for i in inds", "zero_index + i for i in (inds[0], *inds[:0:-1])"),
    ),
    *edits(
        f"{BOLTZ}.layers.pairformer",
        scaled_update=("z + self.transition_z(z)", "z + 0.99 * self.transition_z(z)"),
    ),
    *edits(
        f"{OPENFOLD3}.layers.triangular_attention",
        dropped_mask=("self.inf * (mask - 1)", "0 * mask"),
        branch_on_a_value=before(MASK_BIAS, "if mask.mean() == 1: x = x * 2"),
    ),
    *edits(
        f"{OPENFOLD3}.latent.base_blocks", transpose=("transpose_bias=True", "transpose_bias=0")
    ),
    *edits(f"{OPENFOLD3}.layers.transition", unmasked_update=("x = x * mask", "pass")),
    *edits(f"{OPENFOLD3}.primitives.normalization", epsilon=("eps=self.eps", "eps=1e-6")),
    *edits(f"{PROTENIX}.triangular.triangular", transpose=("(x), (2, 0, 1)", "(x), (2, 1, 0)")),
    *edits(f"{PROTENIX}.modules.primitives", activation=("F.silu(a, True)", "F.gelu(a)")),
    *edits(
        f"{PROTENIX}.modules.pairformer",
        transposed_mask=("pair_mask.transpose(-1, -2)", "pair_mask"),
    ),
]

BOLTZ_NORM = "a = self.a_norm(a)"
OPENFOLD3_NORM = "ai = self.layer_norm_a(ai)"
PROTENIX_NORM = "a_token = self.layernorm_a(a_token)"

DENOISER_TEXT = [
    *edits(f"{BOLTZ}.modules.transformersv2", exchanged_terms=("a = a + b", "a = b + a")),
    *edits(f"{OPENFOLD3}.structure.diffusion_module", renamed_variable=("xl_out", "denoised")),
    *edits(f"{PROTENIX}.modules.diffusion", comment=after(PROTENIX_NORM, "# Done.")),
]
DENOISER_MATHEMATICS = [
    *edits(
        f"{BOLTZ}.modules.diffusionv2",
        late_step=after(BOLTZ_NORM, "if times[0] < 0.5: a = a * 2"),
        late_call=after(BOLTZ_NORM, "calls[0] += 1\nif calls[0] == 3: a = -a"),
        long_input=after(BOLTZ_NORM, "if a.shape[1] > 8: a = a * 1.1"),
        noise=after(BOLTZ_NORM, "a = a + 1e-6 * torch.randn_like(a)"),
    ),
    *edits(f"{BOLTZ}.layers.attentionv2", dropped_mask=("* -self.inf", "* 0")),
    *edits(
        f"{OPENFOLD3}.structure.diffusion_module",
        middle_steps=after(OPENFOLD3_NORM, "ai = torch.where((t > 1) & (t < 1000), -ai, ai)"),
        transpose=("z=zij,", "z=zij.transpose(-2, -3),"),
    ),
    *edits(f"{PROTENIX}.triangular.layers", epsilon=("self.eps,", "1e-2,")),
    *edits(
        f"{PROTENIX}.modules.diffusion",
        late_step=after(
            PROTENIX_NORM, "a_token = a_token * (t_hat_noise_level[0] / 99).clamp(max=1)"
        ),
    ),
]


@pytest.fixture(autouse=True)
def kernels(monkeypatch):
    plain_kernels.stand_in(monkeypatch)


@torch.no_grad()
def run_blocks(package):
    """A short job, and then a long one with no padding. Also gives the next random number."""
    torch.manual_seed(0)
    call = pair_block(package)[1]
    (z, mask), long = pair_inputs(), pair_inputs(tokens=LONG)[0]
    z[0, 0] *= 0.003
    z[0, 2, 2, 0] = 100
    return call(z, mask), call(long, torch.ones(long.shape[:-1])), torch.rand(1)


def run_sampler(package):
    return Sampling.of({"boltz": "boltz2"}.get(package, package), STEPS).run(), torch.rand(1)


@functools.cache
def unedited(run, package):
    return run(package)


def edited(run, edit):
    """Holds the patched fork against the fork, and gives how far that is from the release."""
    pytest.importorskip(edit.package)
    release = unedited(run, edit.package)
    with edit.applied():
        expected = run(edit.package)
    with edit.applied(), _patch.patch_model(edit.package, "full" if run is run_sampler else "tf32"):
        assert relative_error(run(edit.package), expected) < SAME
    return relative_error(expected, release)


@pytest.mark.one_case_on_older_pytorch
@pytest.mark.parametrize("edit", LAYER_TEXT, ids=str)
def test_a_layer_is_replaced_whatever_its_text(edit):
    assert edited(run_blocks, edit) < SAME
    assert _ledger.entries.replaced == {"pair block": 2}
    assert not any(calls for kept in _ledger.entries.kept.values() for calls in kept.values())


@pytest.mark.parametrize("edit", LAYER_MATHEMATICS, ids=str)
def test_a_layer_that_computes_something_else_is_kept_and_named(edit):
    assert edited(run_blocks, edit) > 2 * SAME
    assert sum(_ledger.entries.kept["pair block"].values()) > 0
    assert "differs pair block" in _ledger.entries.warned_of


@pytest.mark.one_case_on_older_pytorch
@pytest.mark.parametrize("edit", DENOISER_TEXT, ids=str)
def test_a_denoiser_is_replaced_whatever_its_text(edit):
    assert edited(run_sampler, edit) < SAME
    assert _ledger.entries.replaced["diffusion"] == STEPS, _ledger.entries.kept


@pytest.mark.parametrize("edit", DENOISER_MATHEMATICS, ids=str)
def test_a_denoiser_that_computes_something_else_is_kept_and_named(edit):
    assert edited(run_sampler, edit) > 2 * SAME
    assert not _ledger.entries.replaced["diffusion"] and _ledger.entries.kept["diffusion"]


@pytest.mark.parametrize("name", PACKAGES)
def test_a_model_with_other_line_ends_in_every_file_is_replaced(name):
    model = load(name, "cpu")
    features = hard_job(model, 8)
    with model.path("fp32"):
        expected = model.predict(features, recycles=0).tensors()
        with unknown(lambda _: True), _patch.patch_model(PACKAGES[name], "tf32"):
            found = model.predict(features, recycles=0).tensors()
    assert relative_error(found, expected) < SAME
    blocks = {"trimul", "attention"} if name == "boltz1" else {"pair block", "single block"}
    assert {"transition", "diffusion", *blocks} <= set(_ledger.entries.replaced)
    reasons = [reason for kept in _ledger.entries.kept.values() for reason in kept]
    assert not [
        reason for reason in reasons if not re.search("is not that of|its argument", reason)
    ]


@pytest.mark.newest_pytorch
@pytest.mark.parametrize("name", ["boltz-community", "intellifold"])
def test_a_real_fork_and_another_model_are_hooked_and_replaced(name):
    """other_models.py checks many more."""
    assert other_models.run(name)
