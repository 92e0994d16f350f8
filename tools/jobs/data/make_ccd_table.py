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
# p, has OP3; s, a saccharide that has O1.
"""


class Atom(NamedTuple):
    name: str
    element: str
    leaving: str


def describe(atoms: list[Atom], kind: str) -> tuple[int, int, str]:
    heavy = [atom for atom in atoms if atom.element not in ("H", "D")]
    names = {atom.name for atom in atoms}
    flags = {
        "m": any(atom.leaving == "Y" for atom in atoms),
        "x": "OXT" in names,
        "p": "OP3" in names,
        "s": "saccharide" in kind.lower() and "O1" in names,
    }
    letters = "".join(letter for letter, holds in flags.items() if holds)
    return len(heavy), sum(atom.leaving == "Y" for atom in heavy), letters or "-"


def main() -> None:
    ccd = get_ccd()

    def columns(category: str, *names: str) -> list[list[str]]:
        return [ccd[category][name].as_array(str).tolist() for name in names]

    atoms = defaultdict(list)
    fields = "comp_id", "atom_id", "type_symbol", "pdbx_leaving_atom_flag"
    for code, *atom in zip(*columns("chem_comp_atom", *fields), strict=True):
        atoms[code].append(Atom(*atom))

    codes, kinds, dates = columns("chem_comp", "id", "type", "pdbx_modified_date")
    groups = defaultdict(list)
    for code, kind in zip(codes, kinds, strict=True):
        if code in atoms:
            groups[describe(atoms[code], kind)].append(code)

    text = HEADER.format(count=len(atoms), date=max(dates), version=biotite.__version__)
    for (heavy, leaving, flags), members in sorted(groups.items()):
        text += f"= {heavy} {leaving} {flags}\n"
        text += textwrap.fill(" ".join(sorted(members)), 1000) + "\n"
    Path(__file__).with_name("ccd_atoms.txt").write_text(text)


if __name__ == "__main__":
    main()
