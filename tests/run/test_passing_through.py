"""A command under `attnjit run` behaves as it does alone."""

import os
import pty
import select
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from node import Node, children_of, eventually, state_of

# Prints its id, then the name of each signal that it gets, until its input ends.
LISTENER = """
    import os, signal, sys
    for name in "SIGINT SIGTERM SIGHUP SIGQUIT SIGUSR1 SIGWINCH".split():
        signal.signal(getattr(signal, name), lambda number, _: print(signal.Signals(number).name))
    sys.stdout.reconfigure(line_buffering=True)
    print(os.getpid())
    sys.stdin.read()
"""


@pytest.fixture
def node(cli):
    return Node(cli)


def test_arguments_arrive_unchanged(cli):
    words = [
        "",
        "--",
        "--help",
        "--json",
        "--x=",
        "[a,b]",
        "{}",
        "++",
        "007",
        "a b\n",
        "$HOME",
        "é",
    ]
    words.append(os.fsdecode(b"\xff"))
    result = cli("run", "--", "printf", r"%s\0", *words, errors="surrogateescape")
    assert result.stdout.split("\0")[:-1] == words


def test_the_streams_are_the_commands_own(cli):
    result = cli("run", "--", "sh", "-c", "cat; printf 'to stderr\n' >&2", input="in\0put")
    assert result.stdout == "in\0put"
    assert result.stderr.startswith("to stderr\n")


def test_the_command_inherits_no_more_and_no_less(cli):
    def inherit():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])

    for command in ["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"], ["nice"]:
        alone = subprocess.check_output(command, preexec_fn=inherit, text=True)
        assert cli("run", "--remote=shared", "--", *command, preexec_fn=inherit).stdout == alone


@pytest.mark.parametrize(
    ("script", "status"), [("exit 0", 0), ("exit 42", 42), ("kill -KILL $$", -signal.SIGKILL)]
)
def test_the_status_is_the_commands(node, script, status):
    node.cli("run", "--", "sh", "-c", script, status=status)
    assert not list((node.folder / "tmp").iterdir())


def test_a_command_that_cannot_start_ends_as_in_a_shell(cli):
    assert "cannot run 'no-such\\x1b'" in cli("run", "--", "no-such\x1b", status=127).stderr
    (cli.folder / "text").touch()
    assert "no call" not in cli("run", "--", "./text", status=126).stderr


@pytest.mark.parametrize("words", [[], ["--"], ["true"], ["true", "--", "true"]])
def test_the_command_must_follow_the_dashes(cli, words):
    assert "after --" in cli("run", *words, status=2).stderr


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_arrives_once_whether_sent_to_the_program_or_to_its_group(node, send):
    names = ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGINT"]
    with node.running("--", *node.script(LISTENER), stdin=subprocess.PIPE) as run:
        for name in names:
            if send is os.killpg:  # a second copy that came at once would merge with the first
                os.kill(run.pid, signal.SIGSTOP)
                eventually(lambda: state_of(run.pid) == "T")
            send(run.pid, getattr(signal, name))
            assert run.stdout.readline() == f"{name}\n"
            os.kill(run.pid, signal.SIGCONT)
            # This one is relayed after any second copy of that would be.
            os.kill(run.pid, signal.SIGWINCH)
            assert run.stdout.readline() == "SIGWINCH\n"
        assert run.communicate("")[0] == ""
        assert run.returncode == 0


def passes_for_attnjit(pid):
    """With pkill, pkill -f, killall or pidof."""
    process = Path(f"/proc/{pid}")
    names = (process / "comm").read_text() + (process / "cmdline").read_text()
    return "attnjit" in names + (process / "exe").readlink().name


def test_a_signal_to_every_process_named_attnjit_reaches_the_command(node):
    with node.running("--", *node.script(LISTENER), stdin=subprocess.PIPE) as run:
        # Once this has been relayed, all our helpers have started.
        os.kill(run.pid, signal.SIGUSR1)
        assert run.stdout.readline() == "SIGUSR1\n"
        helpers = set(children_of(run.pid)) - {int(run.first_line)}
        assert helpers
        for pid in [*filter(passes_for_attnjit, helpers), run.pid]:
            os.kill(pid, signal.SIGTERM)
        os.kill(run.pid, signal.SIGWINCH)
        assert run.stdout.readline() == "SIGTERM\n"


def test_a_command_that_leaves_the_group_still_gets_the_groups_signals(node):
    script = node.script("\n    import os; os.setpgid(0, 0)" + LISTENER)
    with node.running("--", *script, stdin=subprocess.PIPE) as run:
        os.killpg(run.pid, signal.SIGINT)
        assert run.stdout.readline() == "SIGINT\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_that_ends_the_program_ends_the_command(node, number):
    with node.running("--", "sh", "-c", "echo $$; exec sleep 500") as run:
        run.send_signal(number)
        assert run.wait(60) == -number
        eventually(lambda: state_of(int(run.first_line)) == "Z")


def test_a_shell_on_a_terminal_can_stop_resume_and_interrupt_the_job(node):
    code = """
        import os, sys
        print("job", os.getpid(), "on a terminal:", os.isatty(0), flush=True)
        for line in sys.stdin:
            print("read", line.upper(), flush=True)
    """
    command = shlex.join(map(str, [node.cli.program, "run", "--", *node.script(code)]))
    shell, screen = pty.fork()
    if shell == 0:
        os.execve(shutil.which("bash"), ["bash", "--norc", "+o", "history"], node.cli.env)

    def type_until(keys, expected):
        os.write(screen, keys.encode())
        shown = ""
        while expected not in shown:
            assert select.select([screen], [], [], 60)[0], shown
            shown += os.read(screen, 4096).decode()
        return shown

    try:
        shown = type_until(command + "\n", "on a terminal: True")
        job = int(shown.rpartition("job ")[2].split()[0])
        type_until("\x1a", "Stopped")
        assert state_of(job) == "T"
        os.write(screen, b"fg\n")
        eventually(lambda: state_of(job) != "T")
        type_until("again\n", "read AGAIN")
        type_until("\x03", "KeyboardInterrupt")
        eventually(lambda: state_of(job) == "Z")
        type_until("echo status $?\n", "status 130")
    finally:
        os.close(screen)
        os.kill(shell, signal.SIGKILL)
        os.waitpid(shell, 0)


def test_the_environments_own_sitecustomize_and_path_stay(node):
    node.write("site/sitecustomize.py", "MARK = 'own'")
    command = [sys.executable, "-c", "import sys, sitecustomize as s; print(s.MARK, sys.path)"]
    alone = subprocess.check_output(command, env=node.cli.env, text=True)
    assert node.cli("run", "--", *command).stdout == alone
