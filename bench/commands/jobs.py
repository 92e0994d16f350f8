"""Synthetic jobs: one protein with a random MSA, and a drug as its ligand."""

import dataclasses
import itertools
import random
from collections.abc import Iterable
from pathlib import Path

_AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
_IDENTITY = 0.6  # of an MSA's row to the protein

# Imatinib, gefitinib, ibuprofen and celecoxib, with their heavy atoms. Each atom is a token.
_LIGANDS = (
    ("Cc1ccc(NC(=O)c2ccc(CN3CCN(C)CC3)cc2)cc1Nc1nccc(-c2cccnc2)n1", 37),
    ("COc1cc2ncnc(Nc3ccc(F)c(Cl)c3)c2cc1OCCCN1CCOCC1", 31),
    ("CC(C)Cc1ccc(cc1)[C@@H](C)C(=O)O", 15),
    ("Cc1ccc(cc1)-c1cc(nn1-c1ccc(cc1)S(N)(=O)=O)C(F)(F)F", 26),
)
FEWEST_TOKENS = 4 + max(atoms for _, atoms in _LIGANDS)


@dataclasses.dataclass(frozen=True)
class Job:
    name: str
    sequence: str
    msa: Path
    smiles: str


def make(folder: Path, sizes: Iterable[int], msa_rows: int) -> list[Job]:
    """One job for each count of tokens. Their MSAs are written into `folder`."""
    jobs = []
    for index, (tokens, (smiles, atoms)) in enumerate(zip(sizes, itertools.cycle(_LIGANDS))):
        name, length = f"job{index:04}_{tokens}", tokens - atoms
        generator = random.Random(length)
        sequence = "M" + "".join(generator.choices(_AMINO_ACIDS, k=length - 1))
        rows = (f">s{row}\n{_mutated(sequence, generator)}\n" for row in range(1, msa_rows))
        msa = folder / name / "colabfold_main.a3m"  # OpenFold3 goes by the file's name
        msa.parent.mkdir(parents=True)
        msa.write_text(f">query\n{sequence}\n" + "".join(rows))
        jobs.append(Job(name, sequence, msa, smiles))
    return jobs


def _mutated(sequence: str, generator: random.Random) -> str:
    return "".join(
        letter if generator.random() < _IDENTITY else generator.choice(_AMINO_ACIDS + "-")
        for letter in sequence
    )
