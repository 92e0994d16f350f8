"""The README's commands and the presets' kernels, on real ROCm 7.2 and 6.4."""

import pytest
from debian_rocm import RELEASES, ROOT

FOLDERS = "tools/presets/data", "python/attnjit/_models/*/presets"
PRESETS = sorted(file.stem for folder in FOLDERS for file in ROOT.glob(f"{folder}/*.yaml"))

# The kernel's name tells whether the two halves were compiled apart.
TWO_HALVES = """#define FIRST_HALF
__attribute__((device)) int one() { return 1; }

// ---- attnjit: a unit of its own ----
__attribute__((device)) int one();
#ifdef FIRST_HALF
#define apart together
#endif
extern "C" __attribute__((global)) void apart(int* out) { *out = one(); }
"""


@pytest.mark.parametrize("release", RELEASES)
def test_doctor_finds_the_release_and_compiles_with_it(cli, use_rocm, release):
    use_rocm(release)
    rocm = cli.json("doctor", "--arch", "gfx950")["rocm"]
    major, minor, _ = rocm["version"].removeprefix("HIP ").split(".")
    wanted = release.split(".")
    assert major == wanted[0] and int(minor) >= int(wanted[1])
    assert rocm["compiles"]


def test_the_readme_commands_work_for_each_family(cli, use_rocm):
    use_rocm("7.2")
    job = [ROOT / "examples/jobs/calmodulin.json", "--arch", "gfx90a,gfx942,gfx950,gfx1100,gfx1201"]
    first = cli.json("prewarm", *job)
    assert first["compiled"] == first["requested"] > 0
    cli("bundle", "export", "job.bundle")
    cli("prewarm", *job, "--cache-dir", "node-cache", "--check", status=1)
    cli("bundle", "import", "job.bundle", "--cache-dir", "node-cache")
    node = cli.json("prewarm", *job, "--cache-dir", "node-cache", "--check")
    assert node["cached"] == first["requested"]


@pytest.mark.parametrize(("release", "targets"), [("7.2", "gfx942,gfx950"), ("6.4", "gfx942")])
def test_every_presets_generic_kernels_compile(cli, use_rocm, release, targets):
    use_rocm(release)
    presets = [word for name in PRESETS for word in ("--preset", name)]
    report = cli.json("prewarm", *presets, "--backward", "--arch", targets)
    assert report["compiled"] == report["requested"] > len(PRESETS) > 0


@pytest.mark.parametrize("target", ["gfx1100", "gfx1201"])
def test_the_widest_pair_layers_do_not_spill_on_rdna(cli, use_rocm, target):
    use_rocm("7.2")
    for layer, kernel in ("transition hidden=1024", "apply"), ("trimul hidden=256", "update"):
        call = f"operation={layer} channels=256 dtype=fp32 precision=tf32"
        report = cli.json("inspect", "--arch", target, "--call", call, "--kernel", kernel)
        assert (report["vgpr_spills"], report["scratch_bytes"]) == (0, 0)


def test_targets_that_only_new_compilers_know_compile(cli, use_rocm):
    use_rocm("7.2")
    for target in "gfx1036", "gfx1103", "gfx1153":
        kernel = cli.json(
            "inspect", "--arch", target, "--heads", 4, "--head-dim", 32, "--length", 76
        )
        assert kernel["vgprs"] > 0


@pytest.mark.parametrize("release", RELEASES)
def test_bitcode_is_reused_and_gives_the_same_bytes_every_time(cli, use_rocm, release):
    use_rocm(release)
    (cli.folder / "halves.hip").write_text(TWO_HALVES)
    for name in "one", "two":
        arguments = ["halves.hip", "--arch", "gfx942", "--cache-dir", name, "-o", f"{name}.hsaco"]
        (code,) = cli.json("compile", *arguments)["code_objects"]
        assert code["kernels"][0]["kernel"] == "apart"
    assert (cli.folder / "one.hsaco").read_bytes() == (cli.folder / "two.hsaco").read_bytes()
