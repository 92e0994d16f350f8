"""All that is known of a model stands in its folder of attnjit._models."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
MODELS = ROOT / "python/attnjit/_models"
PACKAGES = sorted(folder.parent.name for folder in MODELS.glob("*/__init__.py"))
SUFFIXES = ".py", ".pth", ".cpp", ".hpp", ".h", ".yaml", ".txt"

# These may name a model. A new model needs no change in any of them.
EXCEPTIONS = {
    "tools/jobs/": "reads job files, whose formats and token rules have the models' names",
    "tools/prewarm/plan.cpp": "picks a preset for each format of job file",
    "tools/presets/data/": "has the presets of models that attnjit does not patch",
    "tools/commands/": "has examples in its help and messages",
    "/check/": "has selftest's cases, some named after the model whose sizes they have",
    "python/attnjit/torch/openfold3.py": "is a drop-in for that package's kernel",
    "python/attnjit/torch/_patching/attention.py": "has a layer that many took from OpenFold",
    "python/attnjit/torch/_patching/layouts.py": "has more of those",
    "python/attnjit/torch/__init__.py": "exports that drop-in",
}


def code_of(path):
    """Without comments and docstrings, which may give a model as an example."""
    text = path.read_text(errors="replace")
    return re.sub(r'(?s:""".*?""")|#.*' if path.suffix == ".py" else r"//.*", "", text)


@pytest.mark.parametrize("package", PACKAGES)
def test_no_code_outside_its_folder_names_a_model(package):
    folders = "python", "tools", "runtime", "jit", "cache", "support", "templates"
    sources = (p for f in folders for p in (ROOT / f).rglob("*") if p.suffix in SUFFIXES)
    word = re.compile(rf"(?<![a-z]){package}(?![a-z0-9])")
    naming = {str(p.relative_to(ROOT)) for p in sources if word.search(code_of(p).lower())}
    assert f"python/attnjit/_models/{package}/trunk.py" in naming
    allowed = "python/attnjit/_models/", *EXCEPTIONS  # one model's folder may build on another's
    assert not [name for name in naming if not any(place in name for place in allowed)]


NEW_MODEL = """
from attnjit._models import Model
MODEL = Model("Newfold", "1.0", ("newfold.network",), {}, {"NEWFOLD_KERNELS": "off"})
"""
PROGRAM = """
import os, attnjit._patch
attnjit._patch.patch_model = lambda name, **_: print("patching", name)
import newfold.network
print(os.environ["NEWFOLD_KERNELS"])
"""


def test_a_new_folder_is_all_that_the_hook_needs(cli):
    package = cli.folder / "lent/attnjit"
    built = cli.program.parent.parent / "python/attnjit"
    shutil.copytree(built, package, ignore=shutil.ignore_patterns("_native", "__pycache__"))
    (package / "_native").symlink_to(built / "_native")
    for name, text in {
        "lent/attnjit/_models/newfold/__init__.py": NEW_MODEL,
        "newfold/__init__.py": "",
        "newfold/network.py": "",
    }.items():
        (cli.folder / name).parent.mkdir(exist_ok=True)
        (cli.folder / name).write_text(text)
    variables = cli.env | {"ATTNJIT_PATCH": "1", "PYTHONPATH": f"{package}/_startup:{cli.folder}"}
    result = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=variables, capture_output=True, text=True, check=True
    )
    assert (result.stdout, result.stderr) == ("patching newfold\noff\n", "")
