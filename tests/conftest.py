"""Fixtures for the tests that run the attnjit program."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


class Cli:
    """Runs the program in a scratch folder, with a cache of its own."""

    def __init__(self, folder):
        self.program = Path(os.environ.get("ATTNJIT_TEST_CLI", ROOT / "build/bin/attnjit"))
        self.folder = folder
        self.cache_dir = folder / "cache"
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("ATTNJIT_")}
        self.env["ATTNJIT_CACHE_DIR"] = str(self.cache_dir)

    def install_mock_rocm(self, name="rocm", version="60400001"):
        """Has the program use a prefix with the mock HIP runtime and hiprtc. Gives its `lib`."""
        lib = shutil.copytree(self.program.parent.parent / "mocks", self.folder / name / "lib")
        (lib / "version").write_text(version)
        self.env["ATTNJIT_ROCM_PATH"] = str(lib.parent)
        return lib

    def start(self, *args, env=None, **options):
        """Starts the program. A variable set to None in `env` is removed."""
        merged = {k: str(v) for k, v in {**self.env, **(env or {})}.items() if v is not None}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {"stdin": subprocess.DEVNULL, **pipes, "text": True, **options}
        command = [self.program, *map(str, args)]
        return subprocess.Popen(command, env=merged, cwd=self.folder, **options)

    def __call__(self, *args, status=0, input=None, **options):
        """Runs the program to its end and checks its exit status, unless `status` is None."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
        with self.start(*args, **options) as process:
            try:
                out, err = process.communicate(input, timeout=500)
            finally:
                process.kill()
        assert status in (None, process.returncode), f"exit status {process.returncode}: {err}"
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path)
