"""What the tests of every release share. Each of their modules names its RELEASE folder."""

import shutil

import pytest


@pytest.fixture
def rocm(cli):
    """The mock HIP runtime and hiprtc, with the version that the files were made under."""
    return cli.install_mock_rocm(version="60342134")


@pytest.fixture(params=["store", "imported bundle"])
def old_cache(cli, request):
    release = request.module.RELEASE
    if request.param == "store":
        cli.cache_dir.mkdir(mode=0o700)
        shutil.copyfile(release / "store.db", cli.cache_dir / "store.db")
    else:
        cli("bundle", "import", release / "kernels.bundle")
