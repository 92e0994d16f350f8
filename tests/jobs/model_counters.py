"""Counts a file's tokens with each model's own parser and tokeniser, which must be installed.

Each function takes the CCD codes that the jobs use and a scratch folder, and returns a function
from a path to a count. That raises if the model refuses the file. The models download or build
their chemical dictionaries; here all are made from biotite's copy of the CCD instead.
"""

import json
import os
import pickle

from biotite.interface.rdkit import to_mol
from biotite.structure import info
from biotite.structure.io import pdbx
from rdkit import Chem

STANDARD_CODES = (
    "ALA ARG ASN ASP CYS GLN GLU GLY HIS ILE LEU LYS MET PHE PRO SER THR TRP TYR VAL UNK "
    "A C G U N I DA DC DG DT DN DI DU"
).split()


def write_dictionary(codes, path):
    file = pdbx.CIFFile()
    for code in sorted({*codes, *STANDARD_CODES}):
        file[code] = block = pdbx.CIFBlock()
        for name in "chem_comp", "chem_comp_atom", "chem_comp_bond":
            if (rows := info.get_from_ccd(name, code)) is not None:
                block[name] = pdbx.CIFCategory({key: rows[key].as_array(str) for key in rows})
    path.parent.mkdir(exist_ok=True)
    file.write(path)
    return path


def openfold3(codes, scratch):
    from openfold3.core.data.primitives.structure import query, tokenization
    from openfold3.projects.of3_all_atom.config.inference_query_format import InferenceQuerySet

    # Conformers take nearly all of the time, so each kind of residue gets one only once.
    embed = query.processed_reference_molecule_from_atom_array
    conformers = {}

    def embed_once(atoms, *args, **options):
        name = atoms.res_name[0]
        if name not in conformers:
            conformers[name] = embed(atoms, *args, **options)
        return conformers[name]

    query.processed_reference_molecule_from_atom_array = embed_once

    def count(path):
        (job,) = InferenceQuerySet.from_json(path).queries.values()
        atoms = query.structure_with_ref_mols_from_query(job).atom_array
        tokenization.tokenize_atom_array(atoms)
        return len(set(atoms.token_id))

    return count


class BoltzMolecules(dict):
    """RDKit molecules with the two properties that Boltz reads from its own."""

    def get(self, code):
        if code not in self:
            atoms = info.residue(code, allow_missing_coord=True)
            leaving = info.get_from_ccd("chem_comp_atom", code, "pdbx_leaving_atom_flag")
            molecule = to_mol(atoms, kekulize=True)
            rows = zip(molecule.GetAtoms(), atoms.atom_name, leaving.as_array(), strict=True)
            for atom, name, flag in rows:
                atom.SetProp("name", str(name))
                atom.SetProp("leaving_atom", str(int(flag == "Y")))
            Chem.SanitizeMol(molecule)
            self[code] = molecule
        return self[code]


def boltz(scratch, second):
    from boltz.data.parse.fasta import parse_fasta
    from boltz.data.parse.yaml import parse_yaml
    from boltz.data.tokenize.boltz import BoltzTokenizer
    from boltz.data.tokenize.boltz2 import Boltz2Tokenizer
    from boltz.data.types import Input

    molecules = BoltzMolecules()
    tokenizer = Boltz2Tokenizer() if second else BoltzTokenizer()

    def count(path):
        parse = parse_fasta if path.suffix == ".fasta" else parse_yaml
        target = parse(path, molecules, scratch, second)
        return len(tokenizer.tokenize(Input(target.structure, {}, target.record)).tokens)

    return count


def boltz1(codes, scratch):
    return boltz(scratch, second=False)


def boltz2(codes, scratch):
    return boltz(scratch, second=True)


def protenix(codes, scratch):
    write_dictionary(codes, scratch / "common/components.cif")
    # With no reference conformers, Protenix leaves those features at zero.
    (scratch / "common/components.cif.rdkit_mol.pkl").write_bytes(pickle.dumps({}))
    os.environ |= {"PROTENIX_ROOT_DIR": str(scratch), "LAYERNORM_TYPE": "torch"}
    from protenix.data.inference.json_to_feature import SampleDictToFeatures
    from protenix.data.tokenizer import AtomArrayTokenizer

    def count(path):
        (job,) = json.loads(path.read_text())
        atoms = SampleDictToFeatures(job).get_atom_array()
        return len(AtomArrayTokenizer(atoms).get_token_array())

    return count


class Counted(Exception):
    """Leaves AlphaFold3's pipeline once it has the count."""


def alphafold3(codes, scratch):
    from alphafold3.common import resources

    resources.filename = lambda name: str(scratch / os.path.basename(name))
    from alphafold3.constants.converters import ccd_pickle_gen, chemical_component_sets_gen

    dictionary = write_dictionary(codes, scratch / "components.cif")
    ccd_pickle_gen.main(["", str(dictionary), str(scratch / "ccd.pickle")])
    chemical_component_sets_gen.main(["", str(scratch / "chemical_component_sets.pickle")])
    import numpy
    from alphafold3.common import folding_input
    from alphafold3.constants import chemical_components
    from alphafold3.model.pipeline import pipeline

    def stop(tokens, buckets):
        raise Counted(tokens)

    pipeline.calculate_bucket_size = stop
    model = pipeline.WholePdbPipeline(config=pipeline.WholePdbPipeline.Config())

    def count(path):
        (job,) = folding_input.load_fold_inputs_from_path(path)
        ccd = chemical_components.Ccd(user_ccd=job.user_ccd)
        try:
            model.process_structure(
                job.to_structure(ccd), numpy.random.RandomState(1), ccd, {}, {}, {}
            )
        except Counted as counted:
            return counted.args[0]
        raise AssertionError("the pipeline chose no bucket")

    return count
