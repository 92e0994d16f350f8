"""The pair layers in records, bundles and `inspect`, with the real hiprtc."""

import pytest

ARCH = "--arch", "gfx942"
TRANSITION = "operation=transition channels=64 hidden=128 dtype=bf16 precision=full"
TRIMUL = "operation=trimul channels=64 hidden=64 dtype=fp32 precision=tf32"
ATTENTION = "operation=triangle_attention channels=64 heads=4 head_dim=16 tokens=76 dtype=fp16"


def record(cli, *lines):
    (cli.folder / "job.record").write_text("\n".join(["# attnjit record 1", *lines, ""]))
    return "job.record"


def test_a_record_is_prewarmed_bundled_and_inspected(cli):
    args = "prewarm", record(cli, TRANSITION, TRIMUL, ATTENTION), *ARCH
    first = cli.json(*args)
    assert first["compiled"] == first["requested"] > 0
    cli("bundle", "export", "job.bundle")
    cli.env["ATTNJIT_CACHE_DIR"] = str(cli.folder / "node")
    cli(*args, "--check", status=1)
    cli.env["ATTNJIT_BUNDLES"] = "job.bundle"
    assert cli.json(*args, "--check")["cached"] == first["requested"]

    for call, options, name in [
        (TRANSITION, [], "attnjit_transition_apply_bf16_c64_h128"),
        (TRIMUL, ["--kernel", "update"], "attnjit_trimul_update_fp32_c64_h64"),
        (ATTENTION, [], "attnjit_triangle_attention_project_fp16_c64_h64"),
    ]:
        kernel = cli.json("inspect", *ARCH, "--call", call, *options, "--asm")
        assert kernel["kernel"].startswith(name)
        assert "v_mfma" in kernel["asm"]

    record(cli, TRANSITION.replace("hidden=128", "hidden=256"))
    assert "attnjit_transition_apply_bf16_c64_h256" in cli(*args, "--check", status=1).stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (TRIMUL.replace("channels=64", "channels=80"), "channels is 80"),
        (TRIMUL.replace("channels=64", "channels=544"), "channels is 544"),
        (f"{TRANSITION} heads=4", "'heads=4' is not a field of transition, which takes channels="),
        (f"{TRANSITION} channels=many", "'channels=many' needs a whole number"),
    ],
)
def test_a_bad_line_names_its_cause(cli, line, cause):
    for command in ["inspect", "--call", line], ["prewarm", record(cli, line)]:
        result = cli(*command, *ARCH, status=None)
        assert result.returncode in (1, 2) and cause in result.stderr
