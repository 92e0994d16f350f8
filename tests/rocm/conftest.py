import shutil

import pytest
from debian_rocm import Rocm


@pytest.fixture
def use_rocm(cli):
    """A function that makes `cli` run on one of Debian's releases, and gives its prefix."""

    def use(release):
        rocm = Rocm.get(release)
        worker = cli.program.with_name("attnjit-worker")
        cli.program = rocm.wrap(cli.program, worker, cli.folder / "bin")
        return rocm.prefix

    return use


@pytest.fixture
def mock_rocm(cli):
    """The `lib` folder of a prefix with the mock HIP runtime and hiprtc, which `cli` uses."""
    lib = shutil.copytree(cli.program.parent.parent / "mocks", cli.folder / "mock/lib")
    cli.env["ATTNJIT_ROCM_PATH"] = str(lib.parent)
    return lib
