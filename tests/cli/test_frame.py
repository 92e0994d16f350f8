"""What all commands share: usage errors, help and the streams."""


def test_an_unknown_option_is_bad_usage(cli):
    result = cli("--frobnicate", status=2)
    assert "--frobnicate" in result.stderr
    assert result.stdout == ""


def test_no_command_is_bad_usage(cli):
    assert "a command is required" in cli(status=2).stderr


def test_version_goes_to_stdout(cli):
    assert cli("--version").stdout.startswith("attnjit 0.")
