"""The models' source files that this package was written against."""

from pathlib import Path

from attnjit._digests import is_one_of

# The start of each file's SHA-256: Boltz 2.2.1, Protenix 2.0.0, and OpenFold3 0.5.0 and 0.5.1.
# Before adding one, read the file's changes, and run tests/startup on that version.
_DIGESTS = {
    "boltz.main": "b5ded4dac155",
    "boltz.model.layers.initialize": "2a72bdb547c6",
    "openfold3.core.data.framework.data_module": "3837e0e666a1 09bb8da362b5",
    "openfold3.core.runners.writer": "0aa128e950e2 1f7331810744",
    "openfold3.core.utils.script_utils": "5572b15143e5",
    "openfold3.entry_points.experiment_runner": "a9d4da88c577 afeab8eb3add",
    "openfold3.run_openfold": "39ce452bca59 3592c74f734d",
    "protenix.model.triangular.layers": "1928d7fcb217",
    "runner.batch_inference": "c28ae66131f9",
}


def is_known_file(module: str, path: Path) -> bool:
    return is_one_of(path, _DIGESTS[module])


def is_known(module: str, site: str) -> bool:
    """For a module that may not be imported yet, of a package in the folder `site`."""
    return is_known_file(module, Path(site, *module.split(".")).with_suffix(".py"))
