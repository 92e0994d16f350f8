"""A small dictionary of chemical components, in the forms that Boltz and Protenix download.

It is cut from the dictionary that Biotite ships, which OpenFold3 reads as it is.
"""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
from biotite.interface import rdkit
from biotite.structure import info
from biotite.structure.io import pdbx
from rdkit import Chem

CODES = (
    *"ALA ARG ASN ASP CYS GLN GLU GLY HIS ILE LEU LYS MET PHE PRO SER THR TRP TYR VAL".split(),
    *"UNK MSE A C G U N DA DC DG DT DN ATP ADP MG ZN HOH".split(),
)


def write_for_boltz(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for code in CODES:
        (folder / f"{code}.pkl").write_bytes(_pickled(Chem.RemoveHs(_molecule(code))))


def write_for_protenix(folder: Path) -> None:
    text, molecules = pdbx.CIFFile(), {}
    for code in CODES:
        text[code] = _block(code)
        molecule = molecules[code] = _molecule(code)
        molecule.atom_map = {atom.GetProp("name"): atom.GetIdx() for atom in molecule.GetAtoms()}
        molecule.name, molecule.sanitized, molecule.ref_conf_type = code, True, "idea"
        molecule.ref_conf_id = molecule.GetConformer().GetId()
        molecule.ref_mask = np.ones(molecule.GetNumAtoms(), bool)
    text.write(folder / "components.cif")
    (folder / "components.cif.rdkit_mol.pkl").write_bytes(_pickled(molecules))


def _pickled(content: object) -> bytes:
    Chem.SetDefaultPickleProperties(Chem.PropertyPickleOptions.AllProps)
    return pickle.dumps(content)


def _block(code: str) -> Any:
    block = pdbx.CIFBlock()
    for name in info.get_ccd():
        if (category := info.get_from_ccd(name, code)) is None:
            continue
        columns = {key: column.as_array(str) for key, column in category.items()}
        if name == "chem_comp_atom":
            for key in ("alt_atom_id", "pdbx_component_atom_id"):
                columns.setdefault(key, columns["atom_id"])
        block[name] = pdbx.CIFCategory(columns)
    return block


def _molecule(code: str) -> Any:
    atoms = info.residue(code, allow_missing_coord=True)
    atoms.coord = np.nan_to_num(atoms.coord)
    hydrogens = True if (atoms.element == "H").any() else None
    molecule = Chem.Mol(rdkit.to_mol(atoms, kekulize=True, explicit_hydrogen=hydrogens))
    leaving = info.get_from_ccd("chem_comp_atom", code)["pdbx_leaving_atom_flag"].as_array()
    for atom, name, flag in zip(molecule.GetAtoms(), atoms.atom_name, leaving, strict=True):
        atom.SetProp("name", str(name))
        atom.SetBoolProp("leaving_atom", bool(flag == "Y"))
    Chem.SanitizeMol(molecule)
    Chem.AssignStereochemistryFrom3D(molecule)
    molecule.GetConformer().SetProp("name", "Ideal")
    return molecule
