"""Writes ccd_atoms.txt from the copy of the Chemical Component Dictionary that biotite ships.

Run it as `python tools/jobs/data/make_ccd_table.py`, after `pip install biotite`.
"""

import textwrap
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import biotite
from biotite.structure.info import get_ccd

HEADER = """\
# Atom counts of the {count} components of the wwPDB Chemical Component Dictionary, as of {date}.
# The dictionary is the work of the Worldwide Protein Data Bank (wwpdb.org/data/ccd), under CC0 1.0.
# Made by make_ccd_table.py from the copy in biotite {version}. Do not edit.
#
# A line "= HEAVY LEAVING FLAGS" describes the codes below it: their atoms other than hydrogen, and
# how many of those are marked as leaving. Flags: m, some atom is marked as leaving; x, has OXT;
# p, has OP3; f, OXT is its first atom; o, has O3P; s, a saccharide that has O1; a, an amino acid
# that links by N and C and loses only OXT, from C; n, a nucleotide that links by O3' and P and
# loses only OP3, from P.
"""


class Atom(NamedTuple):
    name: str
    element: str
    leaving: str


def describe(atoms: list[Atom], bonds: set[frozenset[str]], kind: str) -> tuple[int, int, str]:
    heavy = [atom for atom in atoms if atom.element not in ("H", "D")]
    names = {atom.name for atom in atoms}
    leaving = [atom.name for atom in heavy if atom.leaving == "Y"]
    kind = kind.lower()

    def links(first: str, last: str, oxygen: str) -> bool:
        return leaving == [oxygen] and first in names and frozenset((last, oxygen)) in bonds

    flags = {
        "m": any(atom.leaving == "Y" for atom in atoms),
        "x": "OXT" in names,
        "p": "OP3" in names,
        "f": atoms[0].name == "OXT",
        "o": "O3P" in names,
        "s": "saccharide" in kind and "O1" in names,
        "a": "peptide" in kind and kind != "peptide-like" and links("N", "C", "OXT"),
        "n": ("dna" in kind or "rna" in kind) and links("O3'", "P", "OP3"),
    }
    letters = "".join(letter for letter, holds in flags.items() if holds)
    return len(heavy), len(leaving), letters or "-"


def main() -> None:
    ccd = get_ccd()

    def columns(category: str, *names: str) -> list[list[str]]:
        return [ccd[category][name].as_array(str).tolist() for name in names]

    atoms = defaultdict(list)
    fields = "comp_id", "atom_id", "type_symbol", "pdbx_leaving_atom_flag"
    for code, *atom in zip(*columns("chem_comp_atom", *fields), strict=True):
        atoms[code].append(Atom(*atom))

    bonds = defaultdict(set)
    pairs = columns("chem_comp_bond", "comp_id", "atom_id_1", "atom_id_2")
    for code, *pair in zip(*pairs, strict=True):
        if "OXT" in pair or "OP3" in pair:
            bonds[code].add(frozenset(pair))

    codes, kinds, dates = columns("chem_comp", "id", "type", "pdbx_modified_date")
    groups = defaultdict(list)
    for code, kind in zip(codes, kinds, strict=True):
        if code in atoms:
            groups[describe(atoms[code], bonds[code], kind)].append(code)

    text = HEADER.format(count=len(atoms), date=max(dates), version=biotite.__version__)
    for (heavy, leaving, flags), members in sorted(groups.items()):
        text += f"= {heavy} {leaving} {flags}\n"
        text += textwrap.fill(" ".join(sorted(members)), 1000) + "\n"
    Path(__file__).with_name("ccd_atoms.txt").write_text(text)


if __name__ == "__main__":
    main()
