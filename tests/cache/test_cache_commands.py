"""attnjit cache, and the bundle commands that work on files."""

import contextlib
import os
import signal
import sqlite3
import subprocess
import threading
import time

import pytest
from actor import (
    HIP,
    NVRTC,
    OLD_HIP,
    act,
    file_limit,
    found,
    obey_permissions,
    platforms,
    put,
    start,
)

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


@pytest.mark.parametrize(
    "args",
    [
        ["prune", "--max-size", "1G", "--older-than", ""],
        ["prune", "--name", ""],
        ["prune", "--older-than", "0s", "--name", "{}"],
        ["prune", "--older-than", "0s", "--name", "[]"],
        ["prune", "--older-than", "0s", "--arch", ","],
        ["prune", "--older-than", "0s", "--runtime=,"],
        ["prune", "--older-than", "0s", "--cache-dir", ""],
        ["clear", "--cache-dir", ""],
        ["clear", "--cache-dir=", "--json"],
    ],
)
def test_an_empty_argument_removes_nothing(cli, args):
    put(cli, 3)
    assert "empty" in cli("cache", *args, status=2).stderr
    assert found(cli, 3) == 3


@pytest.mark.parametrize("args", [["clear"], ["prune", "--max-size", "0"]])
def test_an_empty_variable_does_not_mean_the_default_cache_to_a_removal(cli, args):
    put(cli, 3, cache="attnjit")
    env = {"ATTNJIT_CACHE_DIR": "", "XDG_CACHE_HOME": cli.folder}
    assert "ATTNJIT_CACHE_DIR is empty" in cli("cache", *args, env=env, status=2).stderr
    assert cli.json("cache", "stats", env=env)["entries"] == 3
    assert cli.json("cache", *args, "--cache-dir", "attnjit", env=env)["removed"] == 3


def test_clear_works_when_nothing_can_be_written(cli):
    put(cli, 20)
    full = file_limit(0)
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


@pytest.mark.parametrize("fault", ["newer", "file", "folder", "parent", "damaged", "log"])
def test_a_store_that_cannot_be_read_does_not_pass_for_empty(cli, fault):
    folder = cli.folder / "home/cache"
    cli.env |= {"ATTNJIT_CACHE_DIR": str(folder), "TMPDIR": str(cli.folder)}
    put(cli, 3, cache=folder)
    cli("bundle", "export", "a.bundle")
    good = (cli.folder / "a.bundle").read_bytes()
    store = folder / "store.db"
    if fault == "newer":
        sql(store, "PRAGMA user_version = 2")
    elif fault == "damaged":
        store.write_bytes(b"garbage" * 1000)
        store.chmod(0o400)
    elif fault == "log":
        (folder / "store.db-wal").write_bytes(bytes(5000))
        (folder / "store.db-wal").chmod(0)
        folder.chmod(0o500)
    else:
        {"file": store, "folder": folder, "parent": folder.parent}[fault].chmod(0)
    for command in ["bundle export a.bundle", "bundle push x", "cache verify", "cache list"]:
        result = cli(*command.split(), status=1, preexec_fn=obey_permissions)
        assert "store.db" in result.stderr.splitlines()[-1] and result.stdout == ""
    assert (cli.folder / "a.bundle").read_bytes() == good


def test_a_fallback_store_that_cannot_be_read_does_not_pass_for_empty(cli):
    env = {"ATTNJIT_CACHE_DIR": None, "XDG_CACHE_HOME": None, "HOME": None, "TMPDIR": cli.folder}
    sql(cli.json("cache", "stats", env=env)["directory"] + "/store.db", "PRAGMA user_version = 2")
    assert "has format 2" in cli("bundle", "export", "a.bundle", env=env, status=1).stderr


@pytest.mark.parametrize("closed", ["parts/more", "parts/b"])
def test_a_folder_that_cannot_be_read_in_full_is_not_merged(cli, closed):
    put(cli, 1)
    (cli.folder / "parts/more").mkdir(parents=True)
    for name in ["a.bundle", "b", "more/c.bundle"]:
        cli("bundle", "export", f"parts/{name}")
    (cli.folder / closed).chmod(0)
    result = cli("bundle", "merge", "out", "parts", status=1, preexec_fn=obey_permissions)
    assert closed in result.stderr and not (cli.folder / "out").exists()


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


def test_an_import_past_the_cap_is_refused_before_it_is_written(cli):
    put(cli, 1500, cache="big")
    put(cli, 2, target="gfx90a", cache="big")
    cli("bundle", "export", "a", "--cache-dir", "big")
    options = {"env": {"ATTNJIT_CACHE_MAX_SIZE": "3M"}, **file_limit(100_000)}
    assert (
        "raise ATTNJIT_CACHE_MAX_SIZE" in cli("bundle", "import", "a", status=1, **options).stderr
    )
    assert cli.json("bundle", "import", "a", "a", "--arch", "gfx90a", **options)["imported"] == 2


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGPIPE])
@pytest.mark.parametrize("command", ["export", "import"])
def test_a_signal_leaves_no_temporary_file(cli, command, number):
    put(cli, 50)  # more than a pipe holds, so that the export waits
    options = {"stdin": subprocess.PIPE, "text": False, "env": {"TMPDIR": cli.folder}}
    options["preexec_fn"] = lambda: signal.signal(number, signal.SIG_DFL)
    with cli.start("bundle", command, "-", **options) as process:
        while not list(cli.folder.glob(".attnjit-*")):
            assert process.poll() is None
            time.sleep(0.01)
        if (command, number) == ("export", signal.SIGPIPE):
            process.stdout.close()  # as `head` does
        else:
            process.send_signal(number)
        assert process.wait() == -number
    assert not list(cli.folder.glob(".attnjit-*"))


def test_an_export_removes_what_a_killed_one_left_long_ago(cli):
    old, recent = cli.folder / ".attnjit-1.tmp", cli.folder / ".attnjit-2.tmp"
    old.touch()
    recent.touch()
    os.utime(old, (0, 0))
    cli("bundle", "export", "a.bundle")
    assert (old.exists(), recent.exists()) == (False, True)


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
