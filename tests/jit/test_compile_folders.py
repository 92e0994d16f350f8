"""The folders that a compile uses: HOME, TMPDIR, and scratch folders."""

import contextlib
import os
import signal
import stat
import time
from pathlib import Path

import pytest

KERNEL = 'extern "C" __global__ void k() {}'
COMPILE = ["compile", "-", "--arch", "gfx942"]


@pytest.fixture
def tmp(cli):
    (cli.folder / "tmp").mkdir()
    cli.env["TMPDIR"] = str(cli.folder / "tmp")
    return cli.folder / "tmp"


def test_without_a_writable_home_an_output_is_made_but_storing_fails(cli, tmp):
    (cli.folder / "file").touch()
    env = {"ATTNJIT_CACHE_DIR": None, "XDG_CACHE_HOME": None, "HOME": cli.folder / "file/home"}
    assert "keeping new entries in" in cli(*COMPILE, "-o", "out", input=KERNEL, env=env).stderr
    assert (cli.folder / "out").read_bytes()[:4] == b"\x7fELF"
    assert len(cli.json("cache", "list", env=env)["entries"]) == 1
    cli("bundle", "export", "a.bundle", env=env)
    assert "cannot create" in cli(*COMPILE, input=KERNEL, env=env, status=1).stderr


@pytest.mark.parametrize("folder", ["/absent", "/proc", "/dev/null", "a b"])
def test_an_odd_or_useless_tmpdir_does_not_stop_a_compile(cli, folder):
    (cli.folder / "a b").mkdir()
    cli(*COMPILE, input="#include <cstdint>\n" + KERNEL, env={"TMPDIR": folder})


@contextlib.contextmanager
def stuck_compile(cli, tmp):
    """Gives the scratch folder of a compile that never ends, and then kills its processes."""
    (cli.folder / "lib").mkdir()
    (cli.folder / "lib/secret.h").write_text("constexpr int spin() { for (;;); }")
    (cli.folder / "k.hip").write_text('#include "lib/secret.h"\nconstexpr int n = spin();')
    options = ["k.hip", "--arch", "gfx942", "-X-fconstexpr-steps=2000000000"]
    with cli.start("compile", *options, umask=0) as process:
        try:
            deadline = time.monotonic() + 120
            while not (sources := list(tmp.glob("*/comgr-*/input/kernel.hip"))):
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.01)
            process.send_signal(signal.SIGSTOP)
            yield sources[0].parents[2]
        finally:
            for task in Path(f"/proc/{process.pid}/task").iterdir():
                for worker in (task / "children").read_text().split():
                    os.kill(int(worker), signal.SIGKILL)
            process.kill()


def test_a_scratch_folder_is_private_and_goes_only_once_its_process_was_killed(cli, tmp):
    with stuck_compile(cli, tmp) as scratch:
        paths = [scratch, *scratch.rglob("*")]
        assert "secret.h" in {path.name for path in paths}
        assert [path for path in paths if path.stat().st_mode & 0o077] == []
        cli(*COMPILE, input=KERNEL)
        assert scratch.exists()
    cli(*COMPILE, "-DOTHER", input=KERNEL)
    assert list(tmp.iterdir()) == []


def test_another_nodes_scratch_folder_goes_only_with_age_and_no_link_is_followed(cli, tmp):
    recent, old, link = (tmp / f"attnjit-scratch-node-{name}" for name in ("new", "old", "link"))
    for folder in recent, old, cli.folder / "data":
        folder.mkdir()
        (folder / "file").touch()
    link.symlink_to(cli.folder / "data")
    for folder in old, link:
        os.utime(folder, (0, 0))
    cli("cache", "prune", "--older-than", "30d")
    assert set(tmp.glob("*/file")) == {recent / "file", link / "file"}


def test_a_bundle_is_private_until_it_is_published(cli, tmp):
    for number in range(3):
        numbers = ",".join(str(hash((number, i))) for i in range(5000))
        cli(*COMPILE, input=f"__device__ long table[] = {{{numbers}}};")
    # It is larger than a pipe holds, so it stays in TMPDIR until it has been read.
    with cli.start("bundle", "export", "-", text=False, umask=0) as process:
        process.stdout.read(1)
        files = [path for path in tmp.rglob("*") if path.is_file()]
        assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
        process.stdout.read()
    cli("bundle", "export", "a.bundle", umask=0o027)
    assert stat.S_IMODE((cli.folder / "a.bundle").stat().st_mode) == 0o640
