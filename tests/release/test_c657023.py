"""A program and the files of release c657023 (0.2.0), under this build. Never change c657023/.

They hold what that release added: values of hosts and of tuning, packed inputs, calls in parts,
and more operations. It wrote store.db, kernels.bundle, listing.json and layers.record; the store
was first cut down to its values. preset.record lists calls for which it named the same kernels as
for preset.yaml.
"""

from functools import partial
from pathlib import Path

from released import check_cache, check_listing, kernels, run_host

RELEASE = Path(__file__).parent / "c657023"
TUNED = "attnjit_forward_bf16_d32_h4_q590_k590_bias_bf16_shared_w4g1r2t1k2s2b2o1"
host = partial(run_host, RELEASE)


def test_the_program_makes_the_calls_that_it_made_then(cli, rocm):
    record = cli.folder / "new.record"
    assert host(cli, "layers", RECORD=record) == b"compiled some, improved 0\n"
    assert kernels(cli, record) == kernels(cli, RELEASE / "layers.record")


def test_the_record_prewarms_all_that_the_program_needs(cli, rocm):
    cli("prewarm", RELEASE / "layers.record", "--arch", "gfx942")
    assert host(cli, "layers", ON_MISS="never") == b"compiled none, improved 0\n"


def test_the_preset_stands_for_the_same_calls(cli):
    expected = kernels(cli, RELEASE / "preset.record")
    assert kernels(cli, "--preset", RELEASE / "preset.yaml") == expected and len(expected) > 30


def test_the_bundle_is_listed_as_it_was(cli):
    check_listing(RELEASE, cli)


def test_every_entry_is_sound_and_is_exported_as_it_was(cli, old_cache):
    check_cache(RELEASE, cli, entries=3)


def test_the_program_finds_the_value_that_it_stored_then(cli, rocm, old_cache):
    assert host(cli, "find") == b"100% mine\n"


def test_the_program_stores_a_value(cli, rocm):
    assert host(cli, "find") == b"\n"
    host(cli, "put")
    assert host(cli, "find") == b"100% mine\n"


def test_a_tile_that_a_job_tuned_still_serves(cli, rocm, old_cache):
    cli("prewarm", "--heads=4", "--head-dim=32", "--lengths=590", "--arch=gfx942")
    assert TUNED in [entry["name"] for entry in cli.json("cache", "list")["entries"]]
