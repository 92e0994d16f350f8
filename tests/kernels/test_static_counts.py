"""The loop finder behind bench/static_counts.py, on listings small enough to count by eye."""

import runpy
from pathlib import Path

import pytest

assembly = runpy.run_path(str(Path(__file__).parents[2] / "bench" / "assembly.py"))

PRODUCT = "v_mfma_f32_32x32x8_bf16"
RESCALE = "v_max_f32; v_exp_f32; v_mul_f32"


def key_loop(listing, exponentials=0):
    lines = [line.strip() for line in listing.split(";")]
    text = "\n".join(line if line.endswith(":") else f"\t{line}" for line in lines)
    return assembly["key_loop"](assembly["parse"](text), exponentials)


@pytest.mark.parametrize(
    ("inline", "outside"),
    [
        (f"s_cbranch_vccz on; {RESCALE}; on:", "s_nop"),
        ("s_cbranch_vccnz rare; on:", f"rare:; {RESCALE}; s_branch on"),
        ("s_cbranch_vccz on; ds_read_b32; v_add_f32; on:", "s_nop"),
    ],
)
def test_rescaling_and_masking_are_off_the_common_path(inline, outside):
    common = key_loop(
        f"keys:; s_barrier; {PRODUCT}; {inline}; v_exp_f32; {PRODUCT}; s_cbranch_scc1 keys;"
        f"s_endpgm; {outside}",
        exponentials=1,
    )
    assert len(common) == 6


def test_a_step_or_a_copy_that_may_be_skipped_is_on_the_common_path():
    common = key_loop(
        "keys:; s_cbranch_execz on; ds_write_b32; on:; s_barrier; s_cbranch_scc0 next;"
        f"{PRODUCT}; v_exp_f32; {PRODUCT}; next:; s_cbranch_scc1 keys; s_endpgm"
    )
    assert len(common) == 8


def test_a_loop_over_rows_around_the_key_loop_is_left_out():
    common = key_loop(
        f"rows:; v_mov_b32; keys:; s_barrier; {PRODUCT}; v_exp_f32; s_cbranch_scc1 keys;"
        "v_exp_f32; global_store_dword; s_cbranch_scc1 rows; s_endpgm"
    )
    assert common == ["s_barrier", PRODUCT, "v_exp_f32", "s_cbranch_scc1"]


@pytest.mark.parametrize(("product", "scores"), [(PRODUCT, 128), ("v_fma_f32", 192)])
def test_scores_are_counted_with_and_without_matrix_cores(product, scores):
    assert assembly["scores_in"]([product] + ["v_exp_f32"] * 3, 64, 32) == scores
