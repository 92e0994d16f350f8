"""Inputs in the form of public bug reports, with the counts of the models' own code."""

import json
from pathlib import Path

import pytest

FOLDER = Path(__file__).with_name("reported")

# The input, the options, the counts, and where the warning points, if there is one.
CASES = [
    ("wrap_folded.yaml", "--preset boltz", [68], "wrap_folded.yaml:5"),
    ("stop_of3.json", "", [42], "stop_of3.json:11"),
    ("colon_boltz.fasta", "--preset boltz", [37], "colon_boltz.fasta:2"),
    ("af3_cterm_sep.json", "--token-rule alphafold3", [27], None),
    ("af3_unknown_protein.json", "--token-rule alphafold3", [30], "protein.json:16"),
    ("server_bare_atp.json", "--token-rule alphafold3", [92], None),
    ("protenix_dna_uracil.json", "--preset protenix", [56], None),
    ("protenix_mse_ligand.json", "--preset protenix", [31], None),
    ("boltz_count_field.yaml", "--preset boltz", [30], "boltz_count_field.yaml:5"),
    ("boltz1_twin_second_modified.yaml", "--preset boltz --token-rule boltz1", [60], ".yaml:8"),
    ("colabfold_tetramer_single.a3m", "--preset openfold", [80], None),
    ("colabfold_hetero.a3m", "--preset openfold", [76], None),
    ("colabfold_pairs.csv", "--preset openfold", [46, 20], None),
    ("colabfold_ccd.fasta", "--token-rule alphafold3", [108], None),
    ("chai_ligand.fasta", "", [39], None),
    ("lengths.csv", "", [312, 437], None),
    ("folder_with_ids", "--preset protenix", [30], "subset.txt"),
    ("folder_with_empty", "--preset openfold", [30], "b.fasta"),
    ("folder_nested", "--preset protenix", [60, 30], None),
]


@pytest.mark.parametrize(("name", "options", "counts", "warning"), CASES, ids=[c[0] for c in CASES])
def test_a_reported_input_has_the_models_count(cli, name, options, counts, warning):
    result = cli("prewarm", FOLDER / name, *options.split(), "--dry-run", "--json")
    jobs = json.loads(result.stdout)["jobs"]
    assert [(job["tokens"], job["exact"]) for job in jobs] == [(count, True) for count in counts]
    assert warning in result.stderr if warning else result.stderr == ""
