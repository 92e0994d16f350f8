"""SIGKILL at seeded random moments of prewarm, import and prune.

ATTNJIT_TEST_KILLS sets the number of kills for each of the three.
"""

import contextlib
import os
import random
import shutil
import signal
import sqlite3
import time

from actor import put

KILLS = int(os.environ.get("ATTNJIT_TEST_KILLS", "6"))


def committed(cli):
    """The keys that another process can see, read by SQLite alone."""
    uri = f"file:{cli.cache_dir}/store.db?mode=ro"
    with contextlib.closing(sqlite3.connect(uri, uri=True, timeout=60)) as database:
        return {key for (key,) in database.execute("SELECT key FROM entries")}


def kill_repeatedly(cli, args, watch=False):
    """Yields the keys before, at and after each kill, and those after a whole run."""
    pristine = cli.folder / "pristine"
    shutil.copytree(cli.cache_dir, pristine)
    before = committed(cli)
    began = time.monotonic()
    cli(*args)
    duration = time.monotonic() - began
    complete = committed(cli)
    assert complete != before

    moments = random.Random(4)
    kills = 0
    while kills < KILLS:
        shutil.rmtree(cli.cache_dir)
        shutil.copytree(pristine, cli.cache_dir)
        with cli.start(*args, env={"TMPDIR": cli.folder}) as process:
            time.sleep(moments.uniform(0, duration))
            seen = committed(cli) if watch else before
            process.kill()
        if process.returncode != -signal.SIGKILL:
            assert process.returncode == 0
            duration *= 0.95
            continue
        kills += 1
        assert cli("cache", "verify").stderr == ""
        yield before, seen, committed(cli), complete
    cli(*args)
    assert committed(cli) == complete


def test_a_killed_prewarm_keeps_what_it_had_stored(cli):
    put(cli, 20)
    args = ["prewarm", "--lengths", "16", "--heads", "1", "--head-dim", "16", "--arch", "gfx942"]
    partial = 0
    for before, seen, after, complete in kill_repeatedly(cli, args, watch=True):
        assert before <= seen <= after <= complete
        partial += before < after < complete
    print(f"{partial} of {KILLS} kills left a partial prewarm")


def test_a_killed_import_adds_all_or_nothing(cli):
    put(cli, 1000, first=10, cache="source")
    cli("bundle", "export", "a.bundle", "--cache-dir", "source")
    put(cli, 20)
    done = 0
    for before, _, after, complete in kill_repeatedly(cli, ["bundle", "import", "a.bundle"]):
        assert after in (before, complete)
        done += after == complete
    print(f"{done} of {KILLS} kills came after the commit")


def test_a_killed_prune_removes_all_or_nothing(cli):
    put(cli, 1500)
    done = 0
    for before, _, after, complete in kill_repeatedly(cli, ["cache", "prune", "--name", "n*1"]):
        assert after in (before, complete)
        done += after == complete
    print(f"{done} of {KILLS} kills came after the commit")
