"""Compares token counts with RDKit's, on SMILES and codes of the Chemical Component Dictionary.

Run by hand, after `pip install rdkit biotite`: python tests/jobs/compare_with_rdkit.py [ENTRIES]
"""

import json
import random
import subprocess
import sys
import warnings
from pathlib import Path

from biotite.interface.rdkit import to_mol
from biotite.structure import info
from rdkit import Chem, RDLogger

PROGRAM = Path(__file__).resolve().parents[2] / "build/bin/attnjit"


def spellings(molecule):
    """One molecule as different programs would write it."""
    bare = Chem.RemoveHs(molecule)
    return {
        "canonical": Chem.MolToSmiles(bare),
        "kekule": Chem.MolToSmiles(bare, kekuleSmiles=True),
        "random": Chem.MolToSmiles(bare, doRandom=True, allHsExplicit=True, allBondsExplicit=True),
        "hydrogens": Chem.MolToSmiles(molecule),
    }


def cases_for(code):
    try:
        molecule = to_mol(info.residue(code, allow_missing_coord=True))
        Chem.SanitizeMol(molecule)
        Chem.AssignStereochemistryFrom3D(molecule)
        texts = spellings(molecule)
    except Exception:  # RDKit refuses some entries, mostly metal complexes
        return {}
    if molecule.GetNumHeavyAtoms() == 0:
        return {}
    cases = {f"{code} code": ({"ccd_codes": code}, molecule.GetNumHeavyAtoms())}
    for style, text in texts.items():
        parsed = Chem.MolFromSmiles(text, sanitize=False)
        cases[f"{code} {style}"] = {"smiles": text}, parsed.GetNumHeavyAtoms()
    return cases


def main():
    warnings.simplefilter("ignore")
    RDLogger.DisableLog("rdApp.*")
    wanted = int(sys.argv[1]) if len(sys.argv) > 1 else 6000
    codes = random.Random(0).sample(info.all_residues(), wanted)
    entries = [cases for cases in map(cases_for, codes) if cases]
    cases = {name: case for entry in entries for name, case in entry.items()}

    chain = {"molecule_type": "ligand", "chain_ids": "A"}
    queries = {name: {"chains": [chain | fields]} for name, (fields, _) in cases.items()}
    output = subprocess.check_output(
        [PROGRAM, "prewarm", "-", "--dry-run", "--json"],
        input=json.dumps({"queries": queries}).encode(),
    )
    counts = {job["name"]: job["tokens"] for job in json.loads(output)["jobs"]}
    wrong = [name for name, (_, expected) in cases.items() if counts[name] != expected]
    for name in wrong:
        print(name, *cases[name], "but counted", counts[name])
    print(f"{len(entries)} of {wanted} entries, {len(cases)} counts, {len(wrong)} differ")
    return 1 if wrong or not cases else 0


if __name__ == "__main__":
    sys.exit(main())
