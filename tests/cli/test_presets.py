"""Presets, and records of the calls that a job made."""

import re
from pathlib import Path

import pytest


def kernels(cli, *args):
    report = cli.json("prewarm", *args, "--arch", "gfx942", "--dry-run")
    return {kernel["kernel"] for kernel in report["kernels"]}


def call(heads, dim, dtype, queries=76, keys=76, bias=None, more=""):
    """A line of a record."""
    sizes = f"heads={heads} head_dim={dim} queries={queries} keys={keys}"
    return f"{sizes} dtype={dtype} bias={bias or dtype} {more}"


def single(dtype, precision="full"):
    return call(16, 24, dtype, more=f"shared_bias=0 precision={precision}")


TOKEN_BLOCKS = (
    "operation=diffusion_transformer channels=768 conditioning_channels=384 hidden=1536"
    " precision=tf32 second_up=0 heads=16 tokens=76"
)


def recorded(cli, *calls):
    (cli.folder / "job.record").write_text("# attnjit record 1\n" + "\n".join(calls))
    return kernels(cli, "job.record")


# What each model calls for a job of 76 tokens, from its source.
MODEL_CALLS = {
    "openfold": [
        *(call(heads, dim, "fp32") for heads, dim in [(4, 32), (4, 16), (8, 32), (8, 8)]),
        call(8, 32, "bf16", 512, 512, "none"),
        call(8, 32, "fp32", 508, 508, "none"),
        call(4, 16, "fp32", 1, 4, "none"),
    ],
    "boltz1": [call(4, 32, "fp32"), call(16, 48, "fp32", more="shared_bias=0")],
    "tiny-openfold": [
        call(4, 32, "fp32", bias="none"),
        call(4, 16, "fp32"),
        call(4, 16, "fp32", 16, 16, "none"),
    ],
}


@pytest.mark.parametrize("preset", MODEL_CALLS)
def test_a_preset_covers_its_models_calls(cli, preset):
    assert recorded(cli, *MODEL_CALLS[preset]) <= kernels(cli, "--preset", preset, "--lengths", 76)


def layer(operation, channels, hidden, dtype):
    precision = "tf32" if dtype == "fp32" else "full"
    return f"operation={operation} {channels=} {hidden=} dtype={dtype} precision={precision}"


LONG_PROTENIX = [
    layer("transition", 128, 256, "bf16"),
    call(16, 48, "bf16", 0, 0),
    call(4, 32, "bf16", 32, 128),
]
MANY_SAMPLES = [
    call(heads, dim, "fp32", 0, 0, more="precision=tf32") for heads, dim in [(16, 48), (4, 32)]
]

# What the models also call at some sizes and under some flags. Length 0 means any.
OTHER_SETTINGS = {
    "protenix --precision tf32 --lengths 3841": LONG_PROTENIX,
    "protenix --precision full --lengths 76": [LONG_PROTENIX[0], call(16, 48, "bf16", 0, 0)],
    "protenix": [LONG_PROTENIX[0], call(16, 48, "bf16", 0, 0)],
    "openfold3 --dtype fp32 --precision full --lengths 76": [
        call(4, 32, "fp32"),
        call(4, 16, "fp32"),
    ],
    "openfold3 --dtype bf16 --precision full --lengths 76": [call(4, 32, "fp32")],  # confidence
    "boltz --lengths 76": [call(4, 32, "fp32", 0, 0), call(16, 48, "fp32", 0, 0)],  # affinity
    "boltz --precision tf32": [layer("transition", 128, 256, "fp32"), *MANY_SAMPLES],
    "boltz1 --precision tf32": [layer("trimul", 128, 128, "fp32"), *MANY_SAMPLES],
    "boltz1 --precision bf16 --lengths 76": [
        layer("transition", 64, 256, "fp32"),
        call(16, 48, "fp32", more="shared_bias=0"),
    ],
}


@pytest.mark.parametrize("options", OTHER_SETTINGS)
def test_a_preset_covers_what_its_model_derives_from_sizes_and_flags(cli, options):
    assert recorded(cli, *OTHER_SETTINGS[options]) <= kernels(cli, "--preset", *options.split())


def test_a_call_above_a_length_has_no_exact_kernel_up_to_that(cli):
    (cli.folder / "mine.yaml").write_text("calls: [{heads: 16, head_dim: 48, above: 3840}]")
    exact = for_one_length(kernels(cli, "--preset=mine.yaml", "--lengths=3840,3841"))
    assert exact and exact <= recorded(cli, call(16, 48, "bf16", 3841, 3841))


def test_a_call_that_is_only_in_fp32_ignores_a_named_dtype_and_has_switches(cli):
    (cli.folder / "mine.yaml").write_text("""
precisions: [tf32]
calls: [{operation: gemm, k: 64, n: 32, relu: true, residual_dtype: fp32, only_fp32: true}]""")
    line = "operation=gemm k=64 n=32 precision=tf32 dtype=fp32 residual=fp32 relu=1"
    assert kernels(cli, "--preset=mine.yaml", "--dtype=bf16") == recorded(cli, line)


def for_one_length(names):
    return {name for name in names if re.search(r"_q\d+_", name)}


@pytest.mark.parametrize(
    ("preset", "options"),
    [
        ("openfold3", "--dtype fp32 --precision tf32"),
        ("boltz", ""),
        ("protenix", "--precision tf32"),
    ],
)
def test_a_preset_has_the_exact_kernels_of_a_real_prediction_and_no_others(cli, preset, options):
    """The records are those of bench/whole_model.py's predictions of 384 tokens, on an H200.

    The denoiser's lines are from its calls on the mock driver.
    """
    used = kernels(cli, Path(__file__).parent / "records" / f"{preset}.record")
    listed = kernels(cli, "--preset", preset, "--lengths", 384, *options.split())
    assert used <= listed
    assert for_one_length(used) == for_one_length(listed) != set()


@pytest.mark.parametrize(
    ("preset", "calls"),
    [
        ("openfold3", [(4, 32, "bf16"), (4, 16, "bf16")]),
        ("boltz", [(4, 32, "bf16")]),
        ("protenix", [(4, 32, "bf16"), (8, 32, "bf16"), (2, 32, "bf16")]),
    ],
)
def test_unfused_calls_have_generic_kernels_and_for_training_exact_ones(cli, preset, calls):
    bias = "fp32" if preset == "protenix" else None
    generic = recorded(cli, *(call(*sizes, 0, 0, bias) for sizes in calls))
    exact = recorded(cli, *(call(*sizes, bias=bias) for sizes in calls))
    arguments = "--preset", preset, "--lengths", 76
    assert generic < kernels(cli, *arguments)
    assert not for_one_length(exact) & kernels(cli, *arguments)
    assert exact < kernels(cli, *arguments, "--backward")


def test_the_default_preset_is_openfold3(cli):
    assert kernels(cli, "--lengths", 76) == kernels(cli, "--lengths", 76, "--preset", "openfold3")


def test_generic_kernels_are_always_included(cli):
    generic = kernels(cli)
    assert recorded(cli, call(4, 32, "bf16", 0, 0), call(16, 48, "fp32", 0, 0)) < generic
    assert generic < kernels(cli, "--lengths", 76)


def test_a_named_dtype_reaches_every_call_and_keeps_the_models_own(cli):
    found = kernels(cli, "--lengths", 76, "--dtype", "fp16")
    assert recorded(cli, call(4, 16, "fp16", 0, 0), single("fp16"), single("fp32")) < found
    assert not recorded(cli, call(4, 16, "fp32")) < found


def test_calls_that_the_model_keeps_in_fp32_keep_full_precision_too(cli):
    found = kernels(cli, "--lengths", 76, "--precision", "bf16")
    assert recorded(cli, single("fp32", "bf16"), single("fp32")) < found


@pytest.mark.parametrize("preset", ["openfold3", "protenix"])
def test_models_that_infer_with_tf32_have_both_precisions_unless_one_is_named(cli, preset):
    args = "--preset", preset, "--lengths", 76
    both = kernels(cli, *args)
    tf32, full = (kernels(cli, *args, "--precision", name) for name in ("tf32", "full"))
    assert both == tf32 | full and tf32 < both and full < both
    calls = [single("fp32", "tf32"), TOKEN_BLOCKS]
    assert recorded(cli, *calls) < tf32
    assert recorded(cli, *calls) < kernels(cli, *args, "--precision", "bf16")


def test_one_call_takes_bf16_or_the_given_dtype_and_precision(cli):
    args = "--heads", 3, "--head-dim", 20, "--lengths", 76
    assert kernels(cli, *args) == recorded(cli, call(3, 20, "bf16", more="aligned=0"))
    expected = recorded(cli, call(3, 20, "fp32", more="aligned=0 precision=bf16"))
    assert kernels(cli, *args, "--dtype", "fp32", "--precision", "bf16") == expected


def test_a_user_can_write_a_preset(cli):
    (cli.folder / "mine.yaml").write_text("""
dtypes: fp16
lengths: [76]
calls:
  - {heads: 2, head_dim: 64, keys: 9, bias_dtype: fp32, mask: pair}
  - {heads: 8, head_dim: 32, queries: any, bias: none, dtype: bf16}
""")
    first = call(2, 64, "fp16", 76, 9, "fp32", "pair_mask=1")
    second = call(8, 32, "bf16", 0, 0, "none")
    assert kernels(cli, "--preset", "mine.yaml") == recorded(cli, first, second)
    backward = f"{first} backward=1 bias_gradient=1", f"{second} backward=1"
    expected = recorded(cli, first, second, *backward)
    assert kernels(cli, "--preset", "mine.yaml", "--backward") == expected


def test_a_presets_buckets_pad_its_lengths(cli):
    (cli.folder / "mine.yaml").write_text("""
{buckets: [100, 20..80:20], calls: [{heads: 2, head_dim: 8}]}""")
    expected = recorded(cli, call(2, 8, "bf16", 80, 80), call(2, 8, "bf16", 101, 101))
    assert kernels(cli, "--preset", "mine.yaml", "--lengths", "61,76,101") == expected


def test_a_presets_precisions_hold_for_its_fp32_calls_unless_the_user_names_one(cli):
    (cli.folder / "mine.yaml").write_text("""
{dtypes: [fp16, fp32], precisions: [bf16, full], lengths: 76, calls: [{heads: 2, head_dim: 8}]}""")
    full = call(2, 8, "fp16"), call(2, 8, "fp32")
    rounded = call(2, 8, "fp32", more="precision=bf16")
    assert kernels(cli, "--preset", "mine.yaml") == recorded(cli, *full, rounded)
    assert kernels(cli, "--preset", "mine.yaml", "--precision", "full") == recorded(cli, *full)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("precisions: [full, fast]", "mine.yaml:1: a precision must be one of"),
        (
            "calls:\n- {heads: 2, head_dim: 8, maks: pair}",
            "mine.yaml:2: a field of a call",
        ),
        ("calls:\n- {heads: 2}", "mine.yaml:2: 'head_dim' is missing"),
        ("calls:\n\n- {heads: 2, head_dim: 999}", "mine.yaml:3: 'head_dim' must be"),
        ("buckets: [64, colabfold]", "mine.yaml:1: this names no fixed length"),
        ("calls: []", "mine.yaml:1: 'calls' is empty"),
    ],
)
def test_a_wrong_preset_gets_its_line(cli, text, message):
    (cli.folder / "mine.yaml").write_text(text)
    assert message in cli("prewarm", "--preset", "mine.yaml", "--dry-run", status=2).stderr


def test_a_record_may_repeat_itself_and_a_wrong_line_is_named(cli):
    line = call(4, 32, "bf16")
    assert recorded(cli, line, "# attnjit record 1", line) == recorded(cli, line)
    (cli.folder / "job.record").write_text(f"{line}\nheads=4 colour=red\n")
    assert "job.record:2: 'colour=red'" in cli("prewarm", "job.record", status=2).stderr
