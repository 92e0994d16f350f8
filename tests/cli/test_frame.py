"""What all commands share: usage errors, help, completion, colour and the streams."""

import os
import pty
import re
import subprocess

import pytest


def commands(cli, *path):
    """Every command, with its help."""
    text = cli(*path, "--help").stdout
    yield path, text
    listed = text.partition("SUBCOMMANDS:")[2].partition("Examples:")[0]
    for name in re.findall(r"^  (\w+)", listed, re.MULTILINE):
        yield from commands(cli, *path, name)


def on_terminal(cli, *args, **env):
    """What the program writes to stderr, if that is a terminal."""
    screen, terminal = pty.openpty()
    cli(
        *args,
        status=None,
        stderr=terminal,
        env={"TERM": "xterm", "NO_COLOR": None, **env},
    )
    shown = os.read(screen, 65536).decode()
    os.close(terminal)
    os.close(screen)
    return shown


def test_an_unknown_option_is_bad_usage(cli):
    result = cli("prewarm", "--frobnicate", status=2)
    assert "--frobnicate" in result.stderr and "attnjit prewarm --help" in result.stderr
    assert result.stdout == ""


def test_no_command_is_bad_usage(cli):
    assert "a command is required" in cli(status=2).stderr


def test_version_goes_to_stdout(cli):
    assert re.fullmatch(r"attnjit \d+\.\d+\.\d+\n", cli("--version").stdout)


def test_every_command_has_the_common_options_and_examples(cli):
    found = dict(commands(cli))
    assert {("prewarm",), ("inspect",), ("completion",)} <= found.keys()
    for path, text in found.items():
        assert "--cache-dir" in text and ("--json" in text) == (path != ("run",)), path
        if "SUBCOMMANDS:" not in text:
            assert " ".join(["attnjit", *path]) in text.partition("Examples:")[2], path


def test_every_option_of_every_command_refuses_an_empty_value(cli):
    tried = 0
    for path, text in commands(cli):
        operands = ["bash"] * len(re.findall(r"^  \w+ .*\(required\)", text, re.MULTILINE))
        required = re.findall(r"(--[\w-]+) \S+ \(required\)", text)
        for option in re.findall(r"^ {2,10}(?:-\w, +)?(--[\w-]+) [A-Z]", text, re.MULTILINE):
            others = [f"{name}=1" for name in required if name != option]
            error = cli(*path, *operands, *others, option, "", status=2).stderr
            assert option in error.splitlines()[0], (path, option, error)
            tried += 1
    assert tried > 80


def test_prewarm_cache_is_prewarm(cli):
    cli.program = cli.program.with_name("prewarm-cache")
    assert cli.json("--lengths", 76, "--dry-run")["lengths"] == [76]
    assert re.fullmatch(r"attnjit \d+\.\d+\.\d+\n", cli("--version").stdout)


def test_output_that_cannot_be_written_is_a_failure(cli):
    with open("/dev/full", "w") as full:
        assert "standard output" in cli("completion", "bash", stdout=full, status=1).stderr


def test_colour_needs_a_terminal_and_yields_to_no_color(cli):
    assert "\x1b[" in on_terminal(cli, "--frobnicate")
    assert "\x1b" not in on_terminal(cli, "--frobnicate", NO_COLOR="1")
    assert "\x1b" not in cli("--frobnicate", status=2).stderr


def test_a_terminal_shows_progress(cli):
    args = "prewarm", "--arch", "gfx942", "--shard", "0/1000"
    assert re.search(r"compiling \[=+\] 1/1", on_terminal(cli, *args))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("attnjit prew", ["prewarm"]),
        ("attnjit prewarm job.json --dr", ["--dry-run"]),
        ("attnjit prewarm --preset openf", ["openfold", "openfold2", "openfold3"]),
        ("attnjit inspect --arch = gfx94", ["gfx942"]),
        ("prewarm-cache --arch gfx942,sm_9", ["gfx942,sm_90"]),
        ("attnjit run --j", []),
        ("attnjit completion f", ["fish"]),
        ("attnjit prewarm jo", []),  # left to the shell, which offers files
    ],
)
def test_bash_completes(cli, line, expected):
    script = cli("completion", "bash").stdout
    script += f"COMP_WORDS=({line}); COMP_CWORD={line.count(' ')}; _attnjit; echo ${{COMPREPLY[*]}}"
    assert sorted(subprocess.check_output(["bash", "-c", script], text=True).split()) == expected
