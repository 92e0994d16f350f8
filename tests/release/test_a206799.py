"""A program and the files of release a206799, under this build. Never change a206799/.

That release wrote store.db, kernels.bundle and its listing.json; only the store's memos of local
paths were then deleted. job.record holds host_a206799.c's calls, and preset.record those that the
release made of preset.yaml.
"""

import hashlib
from functools import partial
from pathlib import Path

from released import check_cache, check_listing, kernels, run_host

RELEASE = Path(__file__).parent / "a206799"
CODE_SHA256 = "5d9c28b5bdc3d631db6a6676b643ac1d55694346166cd0cb6b35bcb37e417377"
host = partial(run_host, RELEASE)


def test_the_program_makes_the_calls_that_it_made_then(cli, rocm):
    record = cli.folder / "new.record"
    assert host(cli, "attention", RECORD=record) == b"calls 3, generic 0, compiled some\n"
    assert kernels(cli, record) == kernels(cli, RELEASE / "job.record")


def test_the_program_compiles_its_own_kernel(cli, rocm):
    code = host(cli, "compile")
    assert b"-DHALF=3" in code and b"void scale(" in code


def test_the_record_prewarms_all_that_the_program_needs(cli, rocm):
    cli("prewarm", RELEASE / "job.record", "--arch", "gfx942")
    assert host(cli, "attention", ON_MISS="never") == b"calls 3, generic 0, compiled none\n"


def test_the_preset_stands_for_the_same_calls(cli):
    expected = kernels(cli, RELEASE / "preset.record")
    assert kernels(cli, "--preset", RELEASE / "preset.yaml") == expected and len(expected) > 13


def test_the_bundle_is_listed_as_it_was(cli):
    check_listing(RELEASE, cli)


def test_every_entry_is_sound_and_is_exported_as_it_was(cli, old_cache):
    check_cache(RELEASE, cli, entries=6)


def test_the_programs_kernel_is_found_in_the_cache(cli, rocm, old_cache):
    (rocm / "libhiprtc.so.6").unlink()
    assert hashlib.sha256(host(cli, "compile")).hexdigest() == CODE_SHA256


def test_the_programs_kernel_is_found_in_the_bundle(cli, rocm):
    code = host(cli, "compile", BUNDLES=RELEASE / "kernels.bundle", ON_MISS="never")
    assert hashlib.sha256(code).hexdigest() == CODE_SHA256
