"""Runs a release's program, and reads what it stored."""

import json
import sqlite3
import subprocess
from contextlib import closing


def run_host(release, cli, command, **variables):
    env = cli.env | {f"ATTNJIT_{name}": str(value) for name, value in variables.items()}
    program = cli.program.with_name(f"host_{release.name}")
    result = subprocess.run(
        [program, command], env=env, cwd=cli.folder, capture_output=True, check=False
    )
    assert (result.returncode, result.stderr) == (0, b"")
    return result.stdout


def kernels(cli, *args):
    report = cli.json("prewarm", *args, "--arch", "gfx942", "--dry-run")
    return {kernel["kernel"] for kernel in report["kernels"]}


def contents(bundle):
    with closing(sqlite3.connect(f"{bundle.as_uri()}?immutable=1", uri=True)) as database:
        return database.execute("select key, revision, data from entries order by key").fetchall()


def check_listing(release, cli):
    listing = json.loads((release / "listing.json").read_text())
    report = cli.json("bundle", "inspect", release / "kernels.bundle", "--list")
    assert report["digest"] == listing["digest"]
    for entry, old in zip(report["list"], listing["list"], strict=True):
        assert entry.items() >= old.items()


def check_cache(release, cli, entries):
    report = cli.json("cache", "verify")
    assert (report["sound"], report["damaged"], report["database_damaged"]) == (entries, 0, False)
    cli("bundle", "export", "new.bundle")
    assert contents(cli.folder / "new.bundle") == contents(release / "kernels.bundle")
