"""ROCm 7.2's real libraries, laid out as users get them. None of them has a search path."""

import shutil

import pytest

KERNEL = ["inspect", "--arch", "gfx950", "--heads", 4, "--head-dim", 32, "--length", 76]
SITE = "venv/lib/python3.12/site-packages"


@pytest.fixture
def lay_out(cli, use_rocm):
    """A function that copies the libraries to the paths that `place` gives for their sonames."""
    lib = use_rocm("7.2") / "lib"
    for name in "ATTNJIT_ROCM_PATH", "ROCM_PATH", "HIP_PATH", "VIRTUAL_ENV", "CONDA_PREFIX":
        cli.env[name] = ""

    def copy(place):
        for library in lib.glob("*.so.?"):
            path = cli.folder / place(library.name)
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, path)

    return copy


def assert_compiles_from(cli, folder):
    rocm = cli.json("doctor", "--arch", "gfx950")["rocm"]
    assert rocm["compiler"].startswith(str(cli.folder / folder))
    assert rocm["version"].startswith("HIP 7.") and rocm["compiles"]
    assert "v_mfma" in cli(*KERNEL, "--asm").stdout


def test_pytorchs_wheel_has_only_bare_names(cli, lay_out):
    lay_out(lambda name: f"{SITE}/torch/lib/{name.rpartition('.')[0]}")
    cli.env["VIRTUAL_ENV"] = cli.folder / "venv"
    assert_compiles_from(cli, f"{SITE}/torch/lib")


def test_therocks_wheel_has_only_sonames(cli, lay_out):
    lay_out(lambda name: f"{SITE}/_rocm_sdk_core/lib/{name}")
    cli.env["VIRTUAL_ENV"] = cli.folder / "venv"
    assert_compiles_from(cli, f"{SITE}/_rocm_sdk_core/lib")


def test_therocks_packages_lie_below_the_prefix(cli, lay_out):
    lay_out(lambda name: f"opt/rocm/core-7.2/lib/{name}")
    cli.env["ROCM_PATH"] = cli.folder / "opt/rocm"
    assert_compiles_from(cli, "opt/rocm/core-7.2/lib")


def test_a_module_system_gives_comgr_a_prefix_of_its_own(cli, lay_out):
    lay_out(lambda name: f"modules/{'comgr' if 'comgr' in name else 'hip'}-7.2/lib64/{name}.2.0")
    for library in list(cli.folder.glob("modules/*/lib64/*")):
        library.with_name(library.name.removesuffix(".2.0")).symlink_to(library.name)
    cli.env["HIP_PATH"] = cli.folder / "modules/hip-7.2"
    cli.env["LD_LIBRARY_PATH"] = cli.folder / "modules/comgr-7.2/lib64"
    assert_compiles_from(cli, "modules/hip-7.2/lib64")
