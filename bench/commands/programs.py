"""Each model's job files and command line."""

import dataclasses
import fcntl
import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from commands.jobs import Job

_BENCH = Path(__file__).resolve().parents[1]


@dataclasses.dataclass(frozen=True)
class Setting:
    downloads: Path
    """Holds the checkpoints. Commands that run at the same time may share it."""
    cpu: bool = False
    small: bool = False
    """Two blocks in each stack, one recycle, two samples and a few steps."""
    affinity: bool = False


@dataclasses.dataclass(frozen=True)
class Command:
    words: list[str]
    variables: dict[str, str]
    structures: int
    """How many a job leaves."""
    plain_words: tuple[str, ...] = ()
    """With `plain_variables`, what the stock model needs without cuEquivariance and nvcc."""
    plain_variables: dict[str, str] = dataclasses.field(default_factory=dict)


def download(what: str, setting: Setting) -> Path:
    """The folder of one of downloads.py's makers, which is run unless it has been."""
    size = "small" if setting.small else "full"
    folder = setting.downloads / f"{what}-{size}"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            path = os.pathsep.join(filter(None, [str(_BENCH), os.environ.get("PYTHONPATH")]))
            subprocess.run(
                [sys.executable, "-m", "commands.downloads", what, folder, size],
                env=os.environ | {"PYTHONPATH": path, "CUDA_VISIBLE_DEVICES": ""},
                stdout=sys.stderr,
                check=True,
            )
            (folder / "complete").touch()
    return folder


def _words(program: str, *arguments: object) -> list[str]:
    return [sys.executable, str(_BENCH / "commands/bin" / program), *map(str, arguments)]


def _write(path: Path, content: object) -> Path:
    """JSON is YAML too."""
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content, indent=1))
    return path


def boltz(jobs: list[Job], folder: Path, setting: Setting) -> Command:
    for job in jobs:
        protein = {"id": "A", "sequence": job.sequence, "msa": str(job.msa)}
        chains = [{"protein": protein}, {"ligand": {"id": "B", "smiles": job.smiles}}]
        wanted = {"properties": [{"affinity": {"binder": "B"}}]} if setting.affinity else {}
        _write(folder / f"jobs/{job.name}.yaml", {"version": 1, "sequences": chains, **wanted})
    words = _words("boltz", "predict", folder / "jobs", "--out_dir", folder / "out")
    words += ["--cache", str(download("boltz", setting))]
    if setting.affinity:
        checkpoint = download("boltz-affinity", setting) / "boltz2_aff.ckpt"
        words += ["--affinity_checkpoint", str(checkpoint)]
    if setting.cpu:
        words += ["--accelerator", "cpu"]
    if setting.small:
        words += ["--recycling_steps", "1", "--sampling_steps", "4", "--diffusion_samples", "2"]
        words += ["--sampling_steps_affinity", "4", "--diffusion_samples_affinity", "2"]
    variables = {"BENCH_SMALL": "1"} if setting.small else {}
    return Command(words, variables, 2 if setting.small else 1, ("--no_kernels",))


def openfold3(jobs: list[Job], folder: Path, setting: Setting) -> Command:
    queries = {}
    for job in jobs:
        protein = {"molecule_type": "protein", "chain_ids": ["A"], "sequence": job.sequence}
        ligand = {"molecule_type": "ligand", "chain_ids": ["B"], "smiles": job.smiles}
        queries[job.name] = {"chains": [protein | {"main_msa_file_paths": [str(job.msa)]}, ligand]}
    downloaded = download("openfold3", setting)
    words = _words("run_openfold", "predict", "--use-msa-server", "false")
    words += ["--query-json", str(_write(folder / "jobs/query.json", {"queries": queries}))]
    words += ["--inference-ckpt-path", str(downloaded / "openfold3.pt")]
    words += ["--output-dir", str(folder / "out")]
    runner: dict[str, object] = {}
    custom: dict[str, object] = {}
    if setting.cpu:
        runner["pl_trainer_args"] = {"accelerator": "cpu"}
        custom["settings"] = {"memory": {"eval": {"use_triton_triangle_kernels": False}}}
    if setting.small:
        runner["data_module_args"] = {"num_workers": 2}
        custom["architecture"] = json.loads((downloaded / "architecture.json").read_text())
        words += ["--num-diffusion-samples", "2"]
    if custom:
        runner["model_update"] = {"presets": ["predict"], "custom": custom}
        words += ["--runner-yaml", str(_write(folder / "runner.yml", runner))]
    return Command(words, {"OPENFOLD_CACHE": str(folder / "openfold")}, 2 if setting.small else 5)


def protenix(jobs: list[Job], folder: Path, setting: Setting) -> Command:
    for job in jobs:
        protein = {"sequence": job.sequence, "count": 1, "unpairedMsaPath": str(job.msa)}
        chains = [{"proteinChain": protein}, {"ligand": {"ligand": job.smiles, "count": 1}}]
        _write(folder / f"jobs/{job.name}.json", [{"name": job.name, "sequences": chains}])
    words = _words("protenix", "pred", "-i", folder / "jobs", "-o", folder / "out")
    variables = {"PROTENIX_ROOT_DIR": str(download("protenix", setting))}
    if setting.small:
        words += ["--cycle", "2", "--step", "4", "--sample", "2"]
        variables["BENCH_SMALL"] = "1"
    plain = ("--trimul_kernel", "torch", "--triatt_kernel", "torch")
    return Command(words, variables, 2 if setting.small else 5, plain, {"LAYERNORM_TYPE": "torch"})


PROGRAMS: dict[str, Callable[[list[Job], Path, Setting], Command]] = {
    "boltz": boltz,
    "openfold3": openfold3,
    "protenix": protenix,
}
