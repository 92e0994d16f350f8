"""A program and the files of release dcf94a3 (0.1.0), under this build. Never change dcf94a3/.

They hold what that release added: pair layers, sources in records, a code object's log and lowered
names, and more fields of presets. It wrote store.db, kernels.bundle, listing.json and the records
of host_dcf94a3.c; the store was first cut down to that program's kernel and a tuned tile.
preset.record lists calls for which it named the same kernels as for preset.yaml.
"""

from functools import partial
from pathlib import Path

import pytest
from released import check_cache, check_listing, kernels, run_host

RELEASE = Path(__file__).parent / "dcf94a3"
host = partial(run_host, RELEASE)


@pytest.fixture
def header(cli):
    (cli.folder / "include").mkdir()
    (cli.folder / "include/factor.h").write_text("#define FACTOR (2 * HALF)\n")


def check_code(output):
    assert output.startswith(b"ELF _Z5scaleIfEvPT_\n")
    assert b"warning: 100% of a warning" in output


def test_the_program_makes_the_calls_that_it_made_then(cli, rocm):
    record = cli.folder / "new.record"
    assert host(cli, "layers", RECORD=record) == b"calls 3, generic 0, compiled some\n"
    assert kernels(cli, record) == kernels(cli, RELEASE / "layers.record")


def test_the_programs_callback_takes_the_log(cli, rocm):
    assert host(cli, "layers", LOG="debug").endswith(b"logged\n")


def test_the_record_of_layers_prewarms_all_that_the_program_needs(cli, rocm):
    cli("prewarm", RELEASE / "layers.record", "--arch", "gfx942")
    assert host(cli, "layers", ON_MISS="never") == b"calls 3, generic 0, compiled none\n"


def test_the_record_of_a_source_prewarms_it_with_its_header_and_name(cli, request):
    assert cli.json("prewarm", RELEASE / "source.record", "--arch", "gfx942")["compiled"] == 1
    request.getfixturevalue("header")
    check_code(host(cli, "compile", ON_MISS="never"))


def test_the_preset_stands_for_the_same_calls(cli, tmp_path):
    # Its layers at full precision had no kernels in that release, and so are not in the record.
    full = tmp_path / "full.record"
    header = (RELEASE / "preset.record").read_text().splitlines()[0]
    layers = "transition hidden=512", "triangle_attention heads=2 head_dim=64 tokens=76"
    lines = (f"operation={layer} channels=128 dtype=fp32 precision=full\n" for layer in layers)
    full.write_text(f"{header}\n{''.join(lines)}")
    expected = kernels(cli, RELEASE / "preset.record") | kernels(cli, full)
    assert kernels(cli, "--preset", RELEASE / "preset.yaml") == expected and len(expected) > 20


def test_the_bundle_is_listed_as_it_was(cli):
    check_listing(RELEASE, cli)


def test_every_entry_is_sound_and_is_exported_as_it_was(cli, old_cache):
    check_cache(RELEASE, cli, entries=2)


def test_the_programs_kernel_is_found_in_the_cache_with_its_notes(cli, rocm, old_cache, header):
    (rocm / "libhiprtc.so.6").unlink()
    check_code(host(cli, "compile"))


def test_the_programs_kernel_is_found_in_the_bundle_with_its_notes(cli, rocm, header):
    check_code(host(cli, "compile", BUNDLES=RELEASE / "kernels.bundle", ON_MISS="never"))
