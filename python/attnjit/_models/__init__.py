"""All that is known of each model, in a folder with the name of its package.

Nothing else lists the models. docs/internals/patching.md says what a folder holds.
"""

import dataclasses
import functools
import hashlib
import importlib
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Literal

PACKAGES = tuple(folder.name for folder in pkgutil.iter_modules(__path__))


@dataclasses.dataclass(frozen=True)
class Model:
    """The `MODEL` of a folder's `__init__.py`, which imports no framework and not the package."""

    title: str
    versions: str
    """Those that the folder was written against, as a message names them."""
    triggers: tuple[str, ...]
    """Modules that define a whole network. Once one is imported, so can all the layers be."""
    digests: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """For each module, the first 12 digits of its file's SHA-256 in each of the versions.

    Before adding one, read the file's changes beside the folder, and run the tests on that version.
    A layer of any other source is checked numerically, and so a model need have none.
    """
    environment: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Defaults that the package reads when it is imported."""
    standard_names: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """PyTorch's name for each class of the package that is a standard layer under another name."""
    helpers: tuple[str, ...] = ()
    """The modules of `digests` whose functions any of the layers may call."""
    waits_for_import: bool = False
    """Whether `attnjit.patch()` leaves it alone until one of its triggers has been imported."""
    framework: Literal["torch", "jax"] = "torch"

    def knows(self, module: str, path: Path) -> bool:
        """Whether the file is that module, as one of the versions has it."""
        known = self.digests.get(module, "").split()
        return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest()[:12] in known


@functools.cache
def model(package: str) -> Model:
    found: Model = importlib.import_module(f"{__name__}.{package}").MODEL
    return found


def module(package: str, name: str) -> ModuleType:
    """One of a model's folder, such as `trunk`."""
    return importlib.import_module(f"{__name__}.{package}.{name}")


def source_objection(*modules: str) -> str | None:
    """Names the first of these modules that is missing, or not as its model's folder knows it."""
    for name in modules:
        package, *path = name.split(".")
        if package not in PACKAGES:
            return f"{name} is no part of a model"
        if not model(package).digests:
            return "attnjit does not know its source"
        file = Path(importlib.import_module(package).__path__[0], *path).with_suffix(".py")
        if not model(package).knows(name, file):
            return f"its {'/'.join(path)}.py is not that of {package} {model(package).versions}"
    return None


@functools.cache
def is_fork(module_name: str) -> bool:
    """Whether it belongs to a model that has a file which is in none of the known releases."""
    package = module_name.partition(".")[0]
    if package not in PACKAGES:
        return False
    own = [name for name in model(package).digests if name.startswith(f"{package}.")]
    return not own or source_objection(*own) is not None
