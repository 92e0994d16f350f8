"""The rows of the table, and their files."""

import dataclasses
import json
from pathlib import Path

from commands import jobs

MODES = ("xla", "default", "attnjit")
OUTPUTS = ("single", "pair", "coordinates", "pLDDT", "PAE")
READY = "ready to predict"


@dataclasses.dataclass(frozen=True)
class Row:
    mode: str
    """One of `MODES`, or `fp32` for the reference."""
    tokens: int
    """With the padding."""

    def __str__(self) -> str:
        return f"{self.mode}-{self.tokens}"

    @staticmethod
    def parse(text: str) -> "Row":
        mode, tokens = text.split("-")
        return Row(mode, int(tokens))

    @property
    def real_tokens(self) -> int:
        return self.tokens - self.tokens // 16 - 1

    def job(self, folder: Path) -> Path:
        return folder / "jobs" / f"job-{self.tokens}.json"

    def file(self, folder: Path, suffix: str) -> Path:
        return folder / f"{self}.{suffix}"

    def write_job(self, folder: Path, msa_rows: int) -> None:
        path = self.job(folder)
        if path.exists():
            return
        (job,) = jobs.make(folder / "msas", [self.real_tokens], msa_rows)
        alignments = {"unpairedMsa": job.msa.read_text(), "pairedMsa": "", "templates": []}
        chains = [
            {"protein": {"id": "A", "sequence": job.sequence, **alignments}},
            {"ligand": {"id": "B", "smiles": job.smiles}},
        ]
        content = {"name": path.stem, "modelSeeds": [1], "sequences": chains}
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(content | {"dialect": "alphafold3", "version": 1}))
