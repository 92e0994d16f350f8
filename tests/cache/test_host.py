"""What the cache may and may not do to a program that loads libattnjit.so."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from actor import put

# A host with C's default for SIGPIPE. Any runtime warns that the bundle `absent` is missing.
HOST = """
import ctypes as c, json, os, signal, sys
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
library = c.CDLL(sys.argv[1])
library.attnjit_last_error.restype = c.c_char_p

def struct(*fields):
    class Struct(c.Structure):
        _fields_ = [("size", c.c_size_t)] + [(f"f{i}", type(f)) for i, f in enumerate(fields)]
    return c.byref(Struct(c.sizeof(Struct), *fields))

def create(cache_dir=None, bundles=b"absent", on_miss=0):
    runtime = c.c_void_p()
    options = struct(c.c_char_p(cache_dir), c.c_char_p(bundles), c.c_int(on_miss))
    assert library.attnjit_runtime_create(options, c.byref(runtime)) == 0
    return runtime

def compile(runtime):
    source = struct(c.c_char_p(b"__global__ void nothing() {}"), c.c_char_p(b"gfx942"))
    return library.attnjit_compile(runtime, source, c.byref(c.c_void_p()))
"""


def host(cli, code, stderr=subprocess.PIPE, **env):
    library = cli.program.parents[1] / "lib/libattnjit.so"
    result = subprocess.run(
        [sys.executable, "-c", HOST + code, library],
        env={**cli.env, **env},
        cwd=cli.folder,
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result


def test_a_warning_to_a_closed_pipe_leaves_the_host_and_its_signals_as_they_were(cli):
    reader, writer = os.pipe()
    os.close(reader)
    code = "create(); print(signal.sigpending(), signal.pthread_sigmask(signal.SIG_BLOCK, []))"
    assert host(cli, code, stderr=writer).stdout == "set() set()\n"
    os.close(writer)


def test_a_relative_cache_folder_stays_where_it_was_after_chdir_and_fork(cli):
    code = """
runtime = create(b"relative")
os.mkdir("elsewhere")
os.chdir("elsewhere")
if os.fork() == 0:
    os._exit(compile(runtime))
assert os.wait()[1] == 0
"""
    host(cli, code)
    assert not list((cli.folder / "elsewhere").iterdir())
    assert len(cli.json("cache", "list", "--cache-dir", "relative")["entries"]) == 1


def test_a_callback_takes_the_warnings_until_it_is_removed(cli):
    code = """
seen = []
callback = c.CFUNCTYPE(None, c.c_int, c.c_char_p, c.c_void_p)(
    lambda level, text, user: seen.append([level, text.decode(), user]))
assert library.attnjit_set_log_callback(callback, c.c_void_p(7)) == 0
create(bundles=b"first")
assert library.attnjit_set_log_callback(None, None) == 0
create(bundles=b"second")
print(json.dumps(seen))
"""
    result = host(cli, code)
    ((level, text, user),) = json.loads(result.stdout)
    assert (level, user) == (1, 7) and "first" in text
    assert "second" in result.stderr and "first" not in result.stderr


@pytest.mark.parametrize("value", ["off", "OFF", "Off\r", "none", "FALSE", "0"])
def test_logging_can_be_turned_off_as_people_spell_it(cli, value):
    assert host(cli, "create()", ATTNJIT_LOG=value).stderr == ""


@pytest.mark.parametrize(("value", "explains"), [("WARN", False), ("", False), ("INFO", True)])
def test_a_level_means_the_same_in_capitals(cli, value, explains):
    text = host(cli, "assert compile(create()) == 0", ATTNJIT_LOG=value).stderr
    assert "warning" in text and ("no kernel" in text) == explains


def test_text_from_a_bundle_steers_no_terminal_in_a_warning_or_an_error(cli):
    put(cli, 1, runtime="HIP\x9b2J\u202e\x7f é", cache="other")
    cli("bundle", "export", "a\x1b[31m.bundle", "--cache-dir", "other")
    code = """
assert compile(create(bundles=b".", on_miss=3)) == 3
print(library.attnjit_last_error().decode())
assert compile(create(bundles=b".")) == 0
"""
    result = host(cli, code, ATTNJIT_LOG="info")
    assert "the bundles hold" in result.stderr
    for text in (result.stdout, result.stderr):
        assert "2J" in text and " é" in text and "\\x1b[31m" in text
        assert text.replace("\n", "").isprintable()


def test_relative_variables_mean_the_folder_in_which_the_library_was_loaded(cli):
    shutil.copytree(cli.program.parents[1] / "mocks", cli.folder / "rocm")
    put(cli, 1, cache="other")
    cli("bundle", "export", "a.bundle", "--cache-dir", "other")
    code = """
os.mkdir("elsewhere")
os.chdir("elsewhere")
assert compile(create(bundles=None)) == 0, library.attnjit_last_error()
os.environ["ATTNJIT_CACHE_DIR"] = "chosen-here"
create(bundles=None)
"""
    names = {"ATTNJIT_CACHE_DIR": "relative", "ATTNJIT_BUNDLES": "a.bundle"}
    names["ATTNJIT_RECORD"] = "job.record"
    assert "no bundle" not in host(cli, code, ATTNJIT_ROCM_PATH="rocm", **names).stderr
    assert os.listdir(cli.folder / "elsewhere") == ["chosen-here"]
    assert (cli.folder / "job.record").exists()
    assert len(cli.json("cache", "list", "--cache-dir", "relative")["entries"]) == 1


def test_a_leading_tilde_is_the_home_folder(cli):
    home = cli.folder / "home"
    shutil.copytree(cli.program.parents[1] / "mocks", home / "rocm")
    env = {"HOME": str(home), "ATTNJIT_CACHE_DIR": "~/kernels", "ATTNJIT_ROCM_PATH": "~/rocm"}
    host(cli, "assert compile(create()) == 0, library.attnjit_last_error()", **env)
    cli("bundle", "export", home / "a.bundle", env=env)
    stats = cli.json("cache", "stats", env={**env, "ATTNJIT_BUNDLES": "/absent:~/a.bundle"})
    assert (stats["directory"], stats["entries"]) == (str(home / "kernels"), 1)
    assert stats["bundles"] == [{"file": str(home / "a.bundle"), "entries": 1}]
    assert not (cli.folder / "~").exists()
