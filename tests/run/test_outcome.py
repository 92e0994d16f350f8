"""The switches of `attnjit run`, and what it makes of the job's report."""

import json
import os
import resource
import runpy
import sys
from pathlib import Path

import pytest
from node import BOLTZ, Node

PARTS = runpy.run_path(Path(__file__).resolve().parents[2] / "python/attnjit/_parts.py")
PASSED = {"summary": "the line", "checks": ["ok trimul"], "check_failed": False, "calls": 3}
SKELETON = {"gpus": [], "parts": {}, "prewarmed": 0}


@pytest.fixture
def node(cli):
    return Node(cli)


def post(node, report, *options, then="", **more):
    """Runs a job that leaves this report in the mailbox."""
    node.write("posted", report if isinstance(report, str) else json.dumps(report))
    script = f'cp posted "$_ATTNJIT_MAILBOX/report.json"; {then}'
    return node.cli("run", *options, "--", "sh", "-c", script, **more)


def written_report(node):
    report = json.loads((node.folder / "r.json").read_text())
    assert f"attnjit {report['versions'].pop('attnjit')}\n" == node.cli("--version").stdout
    return report


def test_keep_adds_to_the_variable_and_reads_names_as_python_does(cli):
    own, typed = "TriMul, ", ["Pair_Block,start up", "atom-attention,,trimul"]
    options = [f"--keep={names}" for names in typed]
    result = cli("run", *options, "--", "printenv", "ATTNJIT_KEEP", env={"ATTNJIT_KEEP": own})
    assert result.stdout == "trimul,pair block,start-up,atom attention\n"
    assert PARTS["parse"](result.stdout) == PARTS["parse"]([own, *typed])


@pytest.mark.parametrize("source", ["--keep", "ATTNJIT_KEEP"])
def test_an_unknown_part_is_refused_with_pythons_list_before_the_job_starts(cli, source):
    options, env = (["--keep=trimul,tri"], {}) if source == "--keep" else ([], {source: "tri"})
    result = cli("run", *options, "--", "echo", "started", env=env, status=2)
    parts = ", ".join(PARTS["PARTS"])
    assert result.stderr == f"error: {source}: cannot keep 'tri': the parts are {parts}\n"
    assert result.stdout == ""


def test_strict_reaches_the_job(cli):
    assert cli("run", "--strict", "--", "printenv", "ATTNJIT_STRICT").stdout == "1\n"


@pytest.mark.parametrize(("own", "status"), [(0, 1), (7, 7)])
def test_a_strict_failure_fails_a_job_that_swallowed_it(node, own, status):
    report = PASSED | {"checks": [], "calls": 0, "strict_failure": "trimul has a hook"}
    result = post(node, report, "--strict", then=f"exit {own}", status=status)
    assert result.stderr == "error: trimul has a hook\nthe line\n"


@pytest.mark.parametrize(
    ("layer_calls", "own", "blamed"), [(0, 0, True), (4, 0, False), (0, 1, False), (0, 3, False)]
)
def test_the_set_up_is_blamed_only_if_a_good_job_reached_no_layer(node, layer_calls, own, blamed):
    report = PASSED | {"calls": 0, "layer_calls": layer_calls, "strict_failure": ""}
    result = post(node, report, then=f"exit {own}", status=own)
    assert ("no call reached attnjit" in result.stderr) == blamed


def test_a_job_that_fails_before_its_model_gets_no_closing_words(cli):
    assert cli("run", "--verify", "--", "false", status=1).stderr == ""


@pytest.mark.parametrize(
    "report", ["", '{"summary": "cut', "[]", PASSED | {"calls": "many"}, {"checks": ["FAILED"]}]
)
def test_a_damaged_report_changes_the_status_only_under_verify(node, report):
    assert "no call" not in post(node, report).stderr
    post(node, report, "--verify", then="exit 5", status=5)
    assert "lost the results of --verify" in post(node, report, "--verify", status=1).stderr


@pytest.mark.parametrize("loss", ['rm "$_ATTNJIT_MAILBOX/intact"', 'rm -r "$TMPDIR"/*'])
def test_verify_fails_if_results_were_lost(node, loss):
    post(node, PASSED, "--verify")
    post(node, PASSED, then=loss)
    result = post(node, PASSED, "--verify", then=loss, status=1)
    assert "error: attnjit lost the results of --verify: " in result.stderr


def test_verify_fails_if_nothing_was_checked(node):
    for result in (
        node.cli("run", "--verify", "--", "true", status=1),
        post(node, PASSED | {"checks": []}, env={"ATTNJIT_VERIFY": 1}, status=1),
    ):
        assert "error: attnjit verified no layer" in result.stderr
    post(node, PASSED | {"checks": []}, env={"ATTNJIT_VERIFY": 0})


def test_the_report_is_the_jobs_with_our_version_and_status(node):
    details = {"versions": {"torch": "2.7"}, "gpus": ['é "NaN\\', "NaN"], "more": 1}
    errors = {"parts": {"trimul": [float("nan"), float("-inf"), -1.5]}}
    report = PASSED | {"check_failed": True, "report": details | errors}
    post(node, report, "--report=r.json", status=1)
    ours = {"parts": {"trimul": [None, None, -1.5]}, "status": 1, "prewarmed": 0}
    assert written_report(node) == details | ours


@pytest.mark.parametrize(
    ("command", "returncode", "status"),
    [(["true"], 0, 0), (["no-such"], 127, 127), (["sh", "-c", "kill -KILL $$"], -9, 137)],
)
def test_a_report_is_written_whatever_the_jobs_end(node, command, returncode, status):
    node.cli("run", "--report=r.json", "--", *command, status=returncode)
    assert written_report(node) == SKELETON | {"versions": {}, "status": status}


@pytest.mark.parametrize("name", ["absent/r.json", "tmp", "new/", "file/r.json", "dangling", "-"])
def test_a_report_that_cannot_be_written_is_refused_before_the_job_starts(node, name):
    node.write("file", "")
    (node.folder / "dangling").symlink_to("absent/r.json")
    result = node.cli("run", f"--report={name}", "--", "echo", "started", status=2)
    assert result.stderr.startswith("error: --report: ")
    assert result.stdout == ""


def test_a_report_to_a_stream_follows_the_jobs_output(node):
    with open(node.folder / "log", "w") as log:
        node.cli("run", "--report=/dev/stdout", "--", "echo", "first", stdout=log)
    first, rest = (node.folder / "log").read_text().split("\n", 1)
    assert (first, json.loads(rest)["status"]) == ("first", 0)


def with_no_room_for_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))


@pytest.mark.parametrize("verify", [False, True])
def test_with_no_temporary_folder_the_job_runs_patched_and_prints_its_own_line(node, verify):
    code = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))\n"
    code += BOLTZ + "predict(2); print(len(patches))"
    options = ["--remote=shared", *["--verify"] * verify]
    result = node.run(code, *options, preexec_fn=with_no_room_for_files, status=int(verify))
    assert result.stdout == "1\n"
    warning, closing, *errors = result.stderr.splitlines()
    assert warning.startswith("warning: attnjit runs the job with no prewarm and no push: ")
    assert "temporary folder" in warning and "2 calls" in closing
    assert ["lost the results" in error for error in errors] == [True] * verify


def with_no_room_for_processes():
    if os.getuid() == 0:  # whom the limit does not bind
        os.setuid(65534)
    resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))


def test_at_the_limit_of_processes_the_job_takes_our_place(cli):
    code = "import os, signal; print(os.environ['ATTNJIT_PATCH'], signal.pthread_sigmask(0, []))"
    command = [sys.executable, "-c", code + "; raise SystemExit(4)"]
    result = cli("run", "--", *command, preexec_fn=with_no_room_for_processes, status=4)
    assert result.stdout == "1 set()\n"
    (line,) = result.stderr.splitlines()
    assert line.startswith("warning: attnjit runs the job with no prewarm, push or report: cannot")
