"""Own kernels through the C API, in a host that lives on while its surroundings change."""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

HOST = """
import ctypes as c, os, shutil, sys
from pathlib import Path

lib = c.CDLL(sys.argv[1])
for name in "last_error", "code_log", "code_symbol":
    if hasattr(lib, "attnjit_" + name):
        getattr(lib, "attnjit_" + name).restype = c.c_char_p
lib.attnjit_code_data.restype = c.c_void_p
runtime = c.c_void_p()
assert lib.attnjit_runtime_create(None, c.byref(runtime)) == 0

def compile(text, target="gfx942", headers={}, options=(), folders=(), expressions=()):
    def array(texts):
        return (c.c_char_p * len(texts))(*[t.encode() for t in texts])
    lists = [array(x) for x in (sum(headers.items(), ()), options, folders, expressions)]
    head = array([text, target, "probe"])
    fields = [96, *c.cast(head, c.POINTER(c.c_size_t))[:3]]
    for items, count in zip(lists, map(len, (headers, options, folders, expressions))):
        fields += [c.addressof(items) if count else 0, count]
    code = c.c_void_p()
    if lib.attnjit_compile(runtime, (c.c_size_t * 12)(*fields), c.byref(code)) != 0:
        raise RuntimeError(lib.attnjit_last_error().decode())
    return code

def data(code):
    return c.string_at(lib.attnjit_code_data(code), lib.attnjit_code_size(code))
"""


def host(cli, script, prefix=(), **env):
    library = cli.program.parent.parent / "lib/libattnjit.so"
    command = [*prefix, sys.executable, "-c", HOST + textwrap.dedent(script), library]
    env = {**cli.env, **{name: str(value) for name, value in env.items()}}
    done = subprocess.run(command, env=env, cwd=cli.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.fixture
def mock(cli):
    lib = shutil.copytree(cli.program.parent.parent / "mocks", cli.folder / "mock/lib")
    cli.env["ATTNJIT_ROCM_PATH"] = str(lib.parent)
    return lib


def test_a_changed_file_gives_new_code(cli):
    script = """
    text = f'#include "{os.getcwd()}/name.h"\\nextern "C" __global__ void NAME() {{}}'
    for name in "before", "after":
        Path("name.h").write_text(f"#define NAME {name}")
        assert name.encode() + b".kd" in data(compile(text))
    """
    host(cli, script)


@pytest.mark.parametrize("target", ["gfx942", "sm_80"])
def test_headers_folders_and_expressions(cli, target):
    script = f"""
    os.makedirs("include/lib")
    Path("include/lib/a.h").write_text('#include "../b.h"\\n#include "given.h"')
    Path("include/b.h").write_text("#warning take care\\nusing B = short;")
    text = '#include <lib/a.h>\\n#include "../up.h"\\ntemplate<class, int> __global__ void k() {{}}'
    headers = {{"given.h": "", "../up.h": "constexpr int N = 3;"}}
    for _ in "miss", "hit":
        code = compile(text, "{target}", headers, folders=["include"], expressions=["k<B, N>"])
        assert lib.attnjit_code_symbol(code, b"k<B, N>") == b"_Z1kIsLi3EEvv"
        assert lib.attnjit_code_symbol(code, b"k<B, 4>") is None
        assert b"take care" in lib.attnjit_code_log(code)
    """
    host(cli, script)


def test_prewarm_replays_what_a_host_compiled_for_another_target(cli, mock):
    script = """
    for number in 1, 2, 1:
        compile(f"generated {number}", TARGET, {"a b.h": "100% \\r\\n"}, ["-DA=x y"], (), ["k<1>"])
    """
    host(cli, script.replace("TARGET", "'gfx90a:xnack+'"), ATTNJIT_RECORD="job.record")
    assert (cli.folder / "job.record").read_text().count("\nsource ") == 2
    (mock / "version").write_text("70253211")
    cli.env["ATTNJIT_CACHE_DIR"] = str(cli.folder / "other")
    targets = "gfx942,gfx1100,gfx950:xnack-"
    assert cli.json("prewarm", "job.record", "--arch", targets)["compiled"] == 6
    for target in "gfx942:xnack+", "gfx1100", "gfx950:xnack-":
        host(cli, script.replace("TARGET", repr(target)), ATTNJIT_ON_MISS="never")


UPGRADE = """
    for name in "libamdhip64.so.6", "libhiprtc.so.6":
        Path("new").write_bytes(Path("mock/lib", name).read_bytes() + b"upgraded")
        os.rename("new", Path("mock/lib", name))
"""


def runtimes(cli):
    return sorted(entry["runtime"] for entry in cli.json("cache", "list")["entries"])


def test_code_of_an_upgraded_toolchain_is_stored_under_its_own_version(cli, mock):
    (mock / "version").write_text("60342134")
    script = f"""
    compile("old"){UPGRADE}
    Path("mock/lib/version").write_text("60443482")
    for text in "new", "newer", "new", "old":
        compile(text)
    """
    warnings = host(cli, script)
    assert runtimes(cli) == ["HIP 6.3.42134", "HIP 6.4.43482", "HIP 6.4.43482"]
    assert warnings.count("from HIP 6.3.42134 to HIP 6.4.43482") == 1
    assert len((mock / "compiles").read_text().split()) == 3


def test_an_upgrade_before_the_first_compile_is_seen(cli, mock):
    # A runtime that the host has loaded goes on telling its old version.
    script = f"""
    c.CDLL(os.path.abspath("mock/lib/libamdhip64.so.6"))
    {UPGRADE}
    Path("mock/lib/version").write_text("60443482")
    compile("new")
    """
    host(cli, script, MOCK_LOADED_VERSION=60342134)
    assert runtimes(cli) == ["HIP 6.4.43482"]


def test_a_worker_whose_folder_was_cleaned_away_is_replaced(cli):
    (cli.folder / "tmp").mkdir()
    script = """
    compile("__global__ void first() {}")
    (folder,) = Path("tmp").iterdir()
    shutil.rmtree(folder)
    compile("__global__ void second() {}")
    """
    host(cli, script, TMPDIR=cli.folder / "tmp")


def test_a_temporary_folder_that_is_nearly_full_is_passed_over(cli):
    (cli.folder / "tmp").mkdir()
    mount = 'mount -t tmpfs -o size=40m none tmp && exec "$@"'
    prefix = ["unshare", "-rm", "sh", "-c", mount, "sh"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], cwd=cli.folder).returncode:
        pytest.skip("this machine does not let a test mount a small disk")
    script = """
    compile("__global__ void first() {}")
    Path("tmp/filler").write_bytes(bytes((40 << 20) - (200 << 10)))
    compile("__global__ void second() {}")
    """
    host(cli, script, prefix, TMPDIR=cli.folder / "tmp")


@pytest.mark.skipif(os.getuid() != 0, reason="it takes a user with no other processes")
def test_many_jobs_under_a_low_process_limit_lose_no_kernel(cli):
    with tempfile.TemporaryDirectory() as name:
        cli.folder = Path(name)
        lib = shutil.copytree(cli.program.parent.parent / "mocks", cli.folder / "mock/lib")
        (lib / "needs-a-thread").touch()
        for folder in cli.folder, lib:
            folder.chmod(0o777)
        limited = {
            "env": {"ATTNJIT_ROCM_PATH": lib.parent, "ATTNJIT_CACHE_DIR": cli.folder / "cache"},
            "user": 61_016,
            "preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NPROC, (16, 16)),
        }
        try:
            cli("--version", **limited)
        except (PermissionError, AssertionError):
            pytest.skip("other users cannot run this build")
        call = ["--heads", "4", "--head-dim", "32", "--lengths", "100..131:1", "--arch", "gfx942"]
        report = cli.json("prewarm", *call, "-j", "32", **limited)
        assert report["compiled"] == report["requested"] > 32
