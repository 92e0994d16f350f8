"""`attnjit run --remote`."""

import signal
import sys
import threading
from pathlib import Path

import pytest
from node import BOLTZ, COMPILE_OWN, OWN, Node, eventually

sys.path.insert(0, str(Path(__file__).parent.parent / "fleet"))
from fleet_servers import ACCESS_KEY, BUCKET, SECRET_KEY, minio, scripted

JOB = "load_runtime(); predict()\n"
S3 = f"s3://{BUCKET}/kernels"


@pytest.fixture
def node(cli):
    """With none of this machine's AWS settings or proxies."""
    for name in list(cli.env):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            del cli.env[name]
    cli.env |= {
        "HOME": str(cli.folder),
        "AWS_REGION": "eu-test-1",
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "ATTNJIT_ON_MISS": "block",
    }
    return Node(cli)


def assert_a_second_node_compiles_nothing(node, url):
    (line,) = node.run(JOB, "--remote", url, "--cache-dir=second").stderr.splitlines()
    assert " 0 compiles" in line


def test_kernels_go_through_a_folder_that_the_first_job_makes(node):
    (line,) = node.run(JOB, "--remote=shared/my kernels").stderr.splitlines()
    assert " 0 compiles" not in line
    assert_a_second_node_compiles_nothing(node, "shared/my kernels")


def test_kernels_go_through_s3_from_a_job_that_fails(node):
    with minio(node.folder / "minio") as endpoint:
        node.cli.env["AWS_ENDPOINT_URL"] = endpoint
        node.run(JOB + "raise SystemExit(3)", "--remote", S3, status=3)
        assert_a_second_node_compiles_nothing(node, S3)


def test_one_bundle_is_pulled_and_not_pushed_to(node):
    node.run(JOB)
    node.cli("bundle", "export", "kernels.bundle")
    assert_a_second_node_compiles_nothing(node, "kernels.bundle")


def test_sigterm_pushes_and_then_ends_the_program(node):
    script = node.script(JOB + "wait_to_be_released()")
    with node.running("--remote=shared", "--", *script) as run:
        run.terminate()
        assert run.wait(60) == -signal.SIGTERM
    assert_a_second_node_compiles_nothing(node, "shared")


def test_sigterm_pushes_without_waiting_for_a_job_that_is_slow_to_end(node):
    code = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN); wait_to_be_released()"
    with node.running("--remote=shared", "--", *node.script(JOB + code)) as run:
        run.terminate()
        eventually(lambda: list(node.folder.glob("shared/**/*.bundle")))
        assert run.poll() is None


def test_the_pull_is_for_the_toolchain_of_the_jobs_pytorch(node):
    own = node.install_rocm("torch-rocm", "70051831")
    call = ["--heads=3", "--head-dim=16", "--arch=gfx942"]
    theirs = {"ATTNJIT_ROCM_PATH": own}
    node.cli("prewarm", *call, "--cache-dir=first", env=theirs)
    node.cli("bundle", "push", "shared", "--cache-dir=first")
    script = node.script(BOLTZ + "wait_to_be_released()")
    with node.running("--remote=shared", "--", *script, env={"PYTORCH_LIBRARIES": own}):
        eventually(lambda: node.has_kernels(*call, env=theirs))


def test_a_home_that_cannot_be_written_stops_neither_pull_nor_push(node):
    node.write("file", "")
    node.cli.env["HOME"] = str(node.folder / "file/home")
    for temp, compiles in ("first", True), ("second", False):
        (node.folder / temp).mkdir()
        env = {"ATTNJIT_CACHE_DIR": None, "XDG_CACHE_HOME": None, "TMPDIR": node.folder / temp}
        stderr = node.run(JOB, "--remote=shared", env=env).stderr
        assert "could not" not in stderr and (" 0 compiles" not in stderr) == compiles


def test_a_remote_that_refuses_is_one_warning(node):
    with scripted(lambda request: (403, b"", {})) as endpoint:
        result = node.run(JOB, "--remote", S3, env={"AWS_ENDPOINT_URL": endpoint})
    warning, closing = result.stderr.splitlines()
    assert warning.startswith(f"warning: attnjit could not pull from or push to {S3}: ")
    assert "403" in warning and "1 call," in closing


def test_a_remote_that_hangs_does_not_hold_up_the_job_and_ctrl_c_ends_the_push(node):
    script = node.script(JOB + "print(os.getpid())")
    over = threading.Event()
    with scripted(lambda request: (over.wait(), (503, b"", {}))[1]) as endpoint:
        node.cli.env["AWS_ENDPOINT_URL"] = endpoint
        try:
            with node.running("--remote", S3, "--", *script) as run:
                eventually(lambda: not Path("/proc", run.first_line.strip()).exists())
                run.send_signal(signal.SIGINT)
                warning = run.communicate(timeout=20)[1].splitlines()[0]
        finally:
            over.set()
    assert warning == f"warning: attnjit could not pull from or push to {S3}: the job ended first"
    assert run.returncode == 0


def keys(node, *options):
    return {entry["key"] for entry in node.cli.json("cache", "list", *options)["entries"]}


def pushed(node):
    if not (node.folder / "shared").exists():
        return set()
    node.cli("bundle", "pull", "shared", "--all", "--cache-dir=pulled")
    return keys(node, "--cache-dir=pulled")


def run_other_programs(node):
    node.cli("run", "--", *node.script(COMPILE_OWN + "compile_own('123')", "other.py"))
    node.cli("prewarm", "--heads=3", "--head-dim=16", "--arch=gfx942")


def test_a_job_that_uses_no_kernel_pushes_none(node):
    run_other_programs(node)
    node.cli("run", "--remote=shared", "--", "true")
    assert not list(node.folder.glob("shared/**/*.bundle"))


@pytest.mark.parametrize("ending", ["released", "terminated"])
def test_a_push_holds_what_the_job_compiled_or_found_and_nothing_of_other_programs(node, ending):
    found = COMPILE_OWN + JOB + "compile_own('1')\n"
    job = found + "predict(length=50); compile_own('2')\n"
    node.run(job, "--cache-dir=alone")
    node.run(found + "compile_own('3')")
    script = node.script(job + "wait_to_be_released()")
    with node.running("--remote=shared", "--", *script, env={"ATTNJIT_RECORD": "own.txt"}) as run:
        run_other_programs(node)
        run.terminate() if ending == "terminated" else node.release(run)
        run.wait(60)
    assert pushed(node) == keys(node, "--cache-dir=alone") < keys(node)
    assert "queries=50" in (node.folder / "own.txt").read_text()


def test_a_push_holds_what_was_prewarmed_for_the_job(node):
    prewarm = ["prewarm", "--heads=2", "--head-dim=16", "--arch=gfx942"]
    node.cli(*prewarm)
    node.cli(*prewarm, "--lengths=70", "--cache-dir=alone")
    run_other_programs(node)
    node.cli("run", "--remote=shared", "--", node.cli.program, *prewarm, "--lengths=70")
    assert pushed(node) == keys(node, "--cache-dir=alone") < keys(node)


@pytest.mark.parametrize("cached", [False, True])
def test_a_push_holds_what_the_job_got_from_the_compile_command(node, cached):
    command = ["compile", node.write("own.hip", OWN), "-DKEY=7", "--arch=gfx942", "--output=-"]
    node.cli(*command, "--cache-dir=alone")
    if cached:
        node.cli(*command)
    run_other_programs(node)
    node.cli("run", "--remote=shared", "--", node.cli.program, *command)
    assert pushed(node) == keys(node, "--cache-dir=alone") != set()


def test_a_job_that_wipes_the_temporary_folder_pushes_nothing_and_says_so(node):
    run_other_programs(node)
    result = node.cli("run", "--remote=shared", "--", "sh", "-c", "rm -r tmp/*")
    assert result.stderr.startswith("warning: attnjit could not push to shared: ")
    assert pushed(node) == set()


@pytest.mark.parametrize("command", ["bundle push", "run"])
def test_other_users_cannot_read_the_temporary_copy_of_a_push(node, command):
    node.run(JOB)
    temp, exposed = node.folder / "tmp", {}

    def answer(request):
        for copy in temp.glob(".attnjit-*"):
            exposed[copy] = copy.stat().st_mode & 0o077 != 0
        return 200, b"<ListBucketResult></ListBucketResult>", {}

    with scripted(answer) as endpoint:
        node.cli.env["AWS_ENDPOINT_URL"] = endpoint
        if command == "run":
            node.run(JOB, "--remote", S3, umask=0o022)
        else:
            node.cli("bundle", "push", S3, umask=0o022)
    assert set(exposed.values()) == {False}


def test_a_push_leaves_its_objects_as_open_as_the_umask_says(node):
    node.run(JOB, "--remote=shared", umask=0o022)
    assert {path.stat().st_mode & 0o777 for path in node.folder.glob("shared/**/*.bundle")} == {
        0o644
    }
