"""A dictionary of the 20 amino acids, made by RDKit, in place of the one that AlphaFold3 builds."""

import os
import pickle
from pathlib import Path
from typing import Any

_AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"


def write(folder: Path) -> None:
    """Writes what AlphaFold3's `build_data` would, and the `components.cif` that it reads."""
    from alphafold3.constants.converters import chemical_component_sets_gen
    from alphafold3.cpp import cif_dict

    components = dict(map(_component, _AMINO_ACIDS))
    sets = chemical_component_sets_gen.find_ions_and_glycans_in_ccd(components)
    converters = folder / "constants" / "converters"
    converters.mkdir(parents=True, exist_ok=True)
    (converters / "ccd.pickle").write_bytes(pickle.dumps(components))
    (converters / "chemical_component_sets.pickle").write_bytes(pickle.dumps(sets))
    blocks = (cif_dict.CifDict(component).to_string() for component in components.values())
    (folder / "components.cif").write_text("\n".join(blocks))


def use(folder: Path) -> None:
    """Call this before AlphaFold3's model or constants are imported."""
    from alphafold3.common import resources

    resources.ROOT = folder.resolve()
    os.environ["LIBCIFPP_DATA_DIR"] = str(resources.ROOT)


def _component(letter: str) -> tuple[str, dict[str, Any]]:
    from alphafold3.data.tools import rdkit_utils
    from rdkit import Chem
    from rdkit.Chem import AllChem, Descriptors, rdMolDescriptors

    molecule = Chem.MolFromSequence(letter)
    code = molecule.GetAtomWithIdx(0).GetPDBResidueInfo().GetResidueName()
    for atom in molecule.GetAtoms():
        atom.SetProp("atom_name", atom.GetPDBResidueInfo().GetName().strip())
    molecule = Chem.AddHs(molecule)
    AllChem.EmbedMolecule(molecule, randomSeed=1)
    fields = rdkit_utils.mol_to_ccd_cif(molecule, code).to_dict()
    about = {
        "name": code,
        "type": "L-PEPTIDE LINKING",
        "formula": rdMolDescriptors.CalcMolFormula(molecule),
        "formula_weight": f"{Descriptors.MolWt(molecule):.3f}",
        "mon_nstd_parent_comp_id": "?",
        "pdbx_synonyms": "?",
    }
    return code, fields | {f"_chem_comp.{name}": [value] for name, value in about.items()}
