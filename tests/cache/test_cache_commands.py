"""attnjit cache, and the bundle commands that work on files."""

import contextlib
import os
import resource
import sqlite3
import threading

import pytest
from actor import HIP, NVRTC, OLD_HIP, act, found, platforms, put, start

MIXED = {("gfx942", HIP): 5, ("gfx942", OLD_HIP): 3, ("gfx90a", HIP): 2, ("sm_90", NVRTC): 1}


@pytest.fixture
def mixed(cli):
    for (target, runtime), count in MIXED.items():
        put(cli, count, target=target, runtime=runtime)
    return cli


def sql(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


def test_list_and_stats_show_the_entries(mixed):
    assert platforms(mixed) == MIXED
    entries = mixed.json("cache", "list", "--arch", "MI300X", "--runtime", "6.1")["entries"]
    assert [e["name"] for e in entries] == ["kernel_n0", "kernel_n1", "kernel_n2"]
    assert (entries[1]["bytes"], entries[1]["parts"]["length"]) == (3241, "1")
    assert len(mixed("cache", "list", "--name", "ker*n4").stdout.splitlines()) == 2
    assert str(mixed.cache_dir) in mixed("cache", "stats").stdout


def test_names_from_a_bundle_stay_text_and_stay_inside_the_remote(cli):
    put(cli, 1, target="../../up", runtime="..\x1b[31m")
    assert "\x1b" not in cli("cache", "list").stdout
    cli("bundle", "push", "a/b/remote")
    (path,) = cli.folder.rglob("*.bundle")
    assert path.parents[2] == cli.folder / "a/b/remote"


@pytest.mark.parametrize(
    ("options", "removed"),
    [
        (["--arch", "gfx90a,h100"], 3),
        (["--other-runtimes"], 3),
        (["--older-than", "30d"], 4),
        (["--older-than", "30d", "--arch", "gfx942"], 2),
        (["--max-size", "0"], 11),
        (["--max-size", "1G"], 0),
    ],
)
def test_prune_removes_what_meets_every_condition(mixed, options, removed):
    sql(mixed.cache_dir / "store.db", "UPDATE entries SET used = 1 WHERE name = 'kernel_n0'")
    assert mixed.json("cache", "prune", "--dry-run", *options)["removed"] == removed
    assert platforms(mixed) == MIXED
    assert mixed.json("cache", "prune", *options)["removed"] == removed
    assert sum(platforms(mixed).values()) == 11 - removed


def test_prune_and_clear_give_space_back(cli):
    put(cli, 200)
    cli("cache", "prune", "--max-size", "100K")
    assert (cli.cache_dir / "store.db").stat().st_size <= 102400
    assert act(cli, "cache", "find", "gfx942", HIP, 0, 200)[::199] == ["miss", "store"]
    cli("cache", "clear")
    assert found(cli, 200) == 0
    assert (cli.cache_dir / "store.db").stat().st_size < 20000


@pytest.mark.parametrize(
    "args", [[], ["--older-than", "30"], ["--max-size", "big"], ["--arch", "mi9000"]]
)
def test_a_prune_that_makes_no_sense_removes_nothing(mixed, args):
    mixed("cache", "prune", *args, status=2)
    assert platforms(mixed) == MIXED


def test_clear_works_when_nothing_can_be_written(cli):
    def no_space():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    put(cli, 20)
    full = {"preexec_fn": no_space, "restore_signals": False}  # SIGXFSZ stays ignored
    cli("cache", "prune", "--max-size", "0", status=1, **full)
    assert found(cli, 20) == 20
    cli("cache", "clear", **full)
    assert found(cli, 20) == 0


def test_verify_reports_damage_and_removes_it(cli):
    put(cli, 5)
    sql(cli.cache_dir / "store.db", "UPDATE entries SET size = 7 WHERE rowid = 2")
    assert "left out 1 damaged entry" in cli("bundle", "export", "a.bundle").stderr
    report = cli.json("cache", "verify", status=1)
    assert (report["sound"], report["damaged"], report["repaired"]) == (4, 1, True)
    with open(cli.cache_dir / "store.db", "r+b") as store:
        store.write(b"garbage")
    assert cli.json("cache", "verify", status=1)["database_damaged"]
    assert cli.json("cache", "verify")["sound"] == 4


@pytest.mark.parametrize("command", ["verify", "clear"])
def test_upkeep_refuses_a_newer_store(cli, command):
    put(cli, 1)
    sql(cli.cache_dir / "store.db", "PRAGMA user_version = 2")
    result = cli("cache", command, status=1, env={"TMPDIR": cli.folder})
    assert "has format 2" in result.stderr


def test_exports_of_the_same_entries_are_the_same_bytes(cli):
    put(cli, 40)
    put(cli, 30, first=20, cache="other")
    put(cli, 20, cache="other")
    cli("cache", "prune", "--name", "n4", "--cache-dir", "other")
    put(cli, 1, first=4, cache="other")
    cli("bundle", "export", "a.bundle")
    cli("bundle", "export", "b.bundle", "--cache-dir", "other")
    cli("bundle", "import", "a.bundle", "--cache-dir", "third")
    piped = cli("bundle", "export", "-", "--json", "--cache-dir", "third", text=False).stdout
    assert (cli.folder / "a.bundle").read_bytes() == (cli.folder / "b.bundle").read_bytes() == piped


def test_a_filtered_export_carries_the_values_of_its_target(mixed):
    act(mixed, "cache", "set", "gfx942", HIP, "64x64")
    act(mixed, "cache", "set", "gfx90a", HIP, "32x32")
    mixed("bundle", "export", "a.bundle", "--arch", "gfx942", "--runtime", "HIP 6.3")
    assert mixed.json("bundle", "inspect", "a.bundle")["entries"] == 6
    for target, value in [("gfx942", "64x64"), ("gfx90a", "miss")]:
        assert act(mixed, "new", "get", target, HIP, ATTNJIT_BUNDLES="a.bundle") == [value]


def test_export_can_leave_out_what_was_not_used_lately(mixed):
    sql(mixed.cache_dir / "store.db", "UPDATE entries SET used = 1 WHERE target = 'gfx942'")
    assert mixed.json("bundle", "export", "a.bundle", "--used-within", "1d")["entries"] == 3


def test_merge_equals_one_export_in_any_order(mixed):
    mixed("bundle", "export", "all")
    mixed("bundle", "export", "a", "--arch", "gfx942")
    mixed("bundle", "export", "b", "--runtime", "6.3,nvrtc")
    mixed("bundle", "merge", "ab", "a", "b")
    mixed("bundle", "merge", "b", "b", "-", input=(mixed.folder / "a").read_bytes(), text=False)
    assert len({(mixed.folder / name).read_bytes() for name in ["all", "ab", "b"]}) == 1
    assert not list(mixed.folder.glob(".*"))


def test_import_is_idempotent_and_reads_pipes(mixed):
    data = mixed("bundle", "export", "-", text=False).stdout
    first = mixed.json("bundle", "import", "-", "--cache-dir", "new", input=data, text=False)
    os.mkfifo(mixed.folder / "pipe")
    threading.Thread(target=(mixed.folder / "pipe").write_bytes, args=[data], daemon=True).start()
    second = mixed.json("bundle", "import", "pipe", "--cache-dir", "new")
    assert (first, second) == ({"imported": 11, "present": 0}, {"imported": 0, "present": 11})
    assert platforms(mixed, "new") == MIXED


def test_import_of_several_files_is_all_or_nothing(mixed):
    mixed("bundle", "export", "good", "--arch", "gfx90a")
    mixed("bundle", "export", "bad")
    sql(mixed.folder / "bad", "UPDATE entries SET name = 'other' WHERE rowid = 11")
    result = mixed("bundle", "import", "good", "bad", "--cache-dir", "new", status=2)
    assert "bad is damaged" in result.stderr
    assert platforms(mixed, "new") == {}


def test_an_import_that_cannot_fit_the_cap_evicts_nothing(cli):
    put(cli, 100, cache="big")
    put(cli, 2, target="gfx90a")
    cli("bundle", "export", "a", "--cache-dir", "big")
    result = cli("bundle", "import", "a", env={"ATTNJIT_CACHE_MAX_SIZE": "100K"}, status=1)
    assert "ATTNJIT_CACHE_MAX_SIZE" in result.stderr
    assert platforms(cli) == {("gfx90a", HIP): 2}


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent", "no bundle"), ("empty", "is empty"), ("text", "not a bundle"), ("store", "store")],
)
def test_a_wrong_file_is_refused_by_name_and_cause(cli, name, cause):
    put(cli, 1)
    (cli.folder / "empty").touch()
    (cli.folder / "text").write_text("MKV" * 1000)
    (cli.folder / "store").symlink_to(cli.cache_dir / "store.db")
    for command in [["import"], ["inspect"], ["merge", "out"]]:
        error = cli("bundle", *command, name, status=2).stderr
        assert name in error and cause in error
    assert not (cli.folder / "out").exists()


def test_export_never_replaces_the_store(cli):
    put(cli, 3)
    cli("bundle", "export", cli.cache_dir / "store.db", status=2)
    assert found(cli, 3) == 3


def test_a_bundle_for_another_runtime_is_imported_with_a_warning(mixed):
    mixed("bundle", "export", "old", "--runtime", "6.1")
    warning = mixed("bundle", "import", "old", "--cache-dir", "new").stderr
    assert "nothing in old fits" in warning and OLD_HIP in warning
    assert found(mixed, 3, runtime=OLD_HIP, cache="new") == 3


def test_export_is_a_snapshot_while_another_process_writes(cli):
    put(cli, 1)
    with start(cli, "cache", "put", "gfx942", HIP, 1, 10**6) as writer:
        try:
            sizes = set()
            while len(sizes) < 3:
                assert writer.poll() is None
                cli("bundle", "export", "a")
                entries = cli.json("bundle", "inspect", "a", "--list")["list"]
                lengths = sorted(int(entry["parts"]["length"]) for entry in entries)
                assert lengths == list(range(len(lengths)))
                sizes.add(len(lengths))
        finally:
            writer.kill()
