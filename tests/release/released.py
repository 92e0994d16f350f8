"""Runs a release's program, and reads what it stored."""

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
