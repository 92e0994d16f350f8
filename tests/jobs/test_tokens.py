"""Token counts, by each model's rule."""

import gzip
import json

import pytest
from job_samples import (
    ATP,
    COMPLEX,
    COMPLEX_TOKENS,
    PEPTIDE,
    alphafold3,
    jobs,
    ligand,
    openfold3,
    protein,
    refusal,
    tokens,
    write,
)

DICTIONARY = """data_MY-1
_chem_comp.id MY-1
_chem_comp.name
;a name of
data_two lines
;
_chem_comp.type 'L-peptide linking'
loop_
_chem_comp_atom.comp_id
_chem_comp_atom.atom_id
_chem_comp_atom.type_symbol
_chem_comp_atom.pdbx_leaving_atom_flag
MY-1 N N N
MY-1 "C1'" C N  # a comment
MY-1 'C 2' C
N
MY-1 OXT O Y
MY-1 HXT H Y
data_ATP
_chem_comp_atom.atom_id HG
_chem_comp_atom.type_symbol HG
"""


@pytest.mark.parametrize("name", COMPLEX)
def test_every_format_counts_copies_codes_and_smiles(cli, name):
    assert tokens(cli, name, COMPLEX[name]) == [COMPLEX_TOKENS]


@pytest.mark.parametrize(
    ("rule", "phosphoserine", "selenomethionine"),
    [  # C3 H8 N O6 P and C5 H11 N O2 Se, each less the oxygen of the peptide bond
        ("openfold3", 10, 8),
        ("alphafold3", 10, 1),
        ("protenix", 10, 1),
        ("boltz1", 10, 1),
        ("boltz2", 1, 1),
        ("residues", 1, 1),
    ],
)
def test_modified_residues_follow_the_rule(cli, rule, phosphoserine, selenomethionine):
    job = openfold3(protein(ids=["A", "B"], non_canonical_residues={13: "SEP", 1: "MSE", 2: "GLY"}))
    expected = 2 * (18 + phosphoserine + selenomethionine)
    assert tokens(cli, "a.json", job, "--token-rule", rule) == [expected]


@pytest.mark.parametrize(
    ("rule", "last_residue", "first_base"),
    [("openfold3", 10, 20), ("alphafold3", 11, 21), ("protenix", 11, 21)],
)
def test_some_models_keep_the_oxygen_at_a_free_end(cli, rule, last_residue, first_base):
    change = {"ptmType": "SEP", "ptmPosition": 20}
    job = alphafold3({"protein": {"id": "A", "sequence": PEPTIDE, "modifications": [change]}})
    assert tokens(cli, "a.json", job, "--token-rule", rule) == [19 + last_residue]
    change = {"modificationType": "PSU", "basePosition": 1}  # C9 H13 N2 O9 P
    job = alphafold3({"rna": {"id": "A", "sequence": "UGCA", "modifications": [change]}})
    assert tokens(cli, "a.json", job, "--token-rule", rule) == [3 + first_base]


def test_the_preset_chooses_the_rule_and_else_the_format_does(cli):
    chain = f"{{id: A, sequence: {PEPTIDE}, modifications: [{{position: 13, ccd: SEP}}]}}"
    job = f"sequences:\n- protein: {chain}\n"
    assert tokens(cli, "a.yaml", job, "--preset", "boltz") == [20]
    assert tokens(cli, "a.yaml", job, "--heads", 4, "--head-dim", 32) == [20]
    assert tokens(cli, "a.yaml", job) == [20]
    assert tokens(cli, "a.yaml", job, "--preset", "openfold3") == [29]
    assert tokens(cli, "a.yaml", job, "--preset", "openfold3", "--preset", "boltz") == [20]


def test_alphafold3_drops_an_oxygen_of_each_sugar(cli):
    job = alphafold3({"ligand": {"id": "A", "ccdCodes": ["NAG", "NAG"]}})  # C8 H15 N O6
    assert tokens(cli, "a.json", job, "--token-rule", "alphafold3") == [28]
    assert tokens(cli, "a.json", job, "--token-rule", "boltz2") == [30]


def test_smiles_count_heavy_atoms(cli):
    cases = {
        "ClCBr": 3,
        "[2H]C([H])([3H])O[H]": 2,
        "[Hg+2].[He].[H+].[Ho]": 3,
        "Sc1ccccc1": 7,
        "[Sc+3]": 1,
        "c1cc[se]c1": 5,
        "C%10CC%10.C%(100)CC%(100)": 6,
        r"F/C=C\[C@@H](N)[13CH3:7]": 6,
        "[NH3]->[Pt@SP1](Cl)(Cl)<-[NH3]": 5,
        "C[C@H](N)O |&1:1|": 4,
    }
    queries = {text: {"chains": [ligand(smiles=text)]} for text in cases}
    assert tokens(cli, "a.json", json.dumps({"queries": queries})) == list(cases.values())


@pytest.mark.parametrize(
    "smiles", ["C1CC", "C(C", "CC)", "C[Xx]", "C[NH", "C=", "ATP", "C()", "1C"]
)
def test_broken_smiles_is_refused(cli, smiles):
    assert "not valid SMILES" in refusal(cli, "a.json", openfold3(ligand(smiles=smiles)))


def test_yaml_codes_stay_text(cli):
    job = "sequences:\n- ligand: {id: A, ccd: NO}\n- ligand: {id: N, ccd: 000}\n"
    assert tokens(cli, "a.yaml", job) == [2 + 5]  # nitric oxide; methyl hydrogen carbonate


def test_yaml_aliases_and_merges_are_followed(cli):
    job = f"""sequences:
- protein: &first {{id: A, sequence: &letters {PEPTIDE}}}
- protein: {{id: B, sequence: *letters}}
- protein: {{<<: *first, id: [C, D]}}
"""
    assert tokens(cli, "a.yaml", job) == [80]


@pytest.mark.parametrize(
    ("content", "options", "counted", "why"),
    [
        (
            openfold3(protein(), ligand(ccd_codes="NOPE-1")),
            [],
            20,
            "'NOPE-1' is unknown",
        ),
        (openfold3(protein(), ligand(sdf_file_path="x.sdf")), [], 20, "SDF"),
        (openfold3(ligand(smiles="CCO CCN")), [], 3, "ends at a space"),
        (
            openfold3(protein(), ligand(smiles="CC")),
            ["--preset", "openfold"],
            20,
            "no ligands",
        ),
        (
            alphafold3({"proteinChain": {"sequence": "NAS", "glycans": [{"residues": "NAG"}]}}),
            [],
            3,
            "glycan",
        ),
        (
            alphafold3({"ion": {"ion": "MG"}}, covalent_bonds=[{"atom1": "SG", "atom2": "C1"}]),
            ["--preset", "protenix"],
            1,
            "leaving atoms",
        ),
        (alphafold3({"protein": {"id": "A", "sequence": "MK T*"}}), [], 3, "AlphaFold3 refuses"),
        ('[{"sequences": [{"proteinChain": {"sequence": "MKU"}}]}]', [], 3, "refuses 'U'"),
        (openfold3(protein(), protein()), [], 40, "two chains 'A'"),
    ],
    ids=["code", "sdf", "space", "ligand", "glycan", "bond", "stray", "letter", "ids"],
)
def test_an_inexact_count_says_so_and_why(cli, content, options, counted, why):
    (job,) = jobs(cli, "a.json", content, *options)
    assert (job["tokens"], job["exact"]) == (counted, False)
    assert why in job["notes"][0] and job["notes"][0].startswith("a.json:")
    result = cli("prewarm", "a.json", "--dry-run", *options)
    assert "may not be exact" in result.stdout and why in result.stderr


def boltz(*lines):
    return "sequences:\n- protein:\n    id: A\n" + "".join(f"{line}\n" for line in lines)


SEP_AT = "    modifications: [{{position: {}, ccd: SEP}}]".format
SLIPS = {
    "block": (boltz("    sequence: |", "      MKT", "      AY"), 7, ":4: Boltz reads a line break"),
    "case": (boltz("    sequence: MKt"), 3, ":4: the model reads 't' at position 3"),
    "field": (boltz("    sequence: MKS", "    Modifications: [1]"), 3, ":5: Boltz ignores"),
    "indentation": (
        boltz("    sequence: MKS", "  count: 2"),
        3,
        ":5: Boltz ignores 'count' beside",
    ),
    "position 0": (boltz("    sequence: MKS", SEP_AT(0)), 12, ":5: positions count from 1"),
    "same id": (boltz("    sequence: MK", "- dna: {id: A, sequence: ACG}"), 3, ":5: Boltz keeps"),
    "comment": (">A|protein\nMK\n#x\n", 4, ":3: Boltz reads '#'"),
    "ids": (openfold3(protein(ids="A,B")), 20, ":7: 'A,B' names one chain"),
    "position": (openfold3(protein(non_canonical_residues={21: "SEP"})), 20, ":10: OpenFold3 ign"),
    "both": (openfold3(ligand(smiles="CCO", ccd_codes="ATP")), 3, ":9: OpenFold3 ignores"),
}


@pytest.mark.parametrize("slip", SLIPS)
def test_a_slip_that_the_model_takes_is_counted_and_gets_a_warning(cli, slip):
    content, counted, warning = SLIPS[slip]
    options = ["--token-rule", "openfold3" if "queries" in content else "boltz1"]
    assert tokens(cli, "job", content, *options) == [counted]
    assert f"job{warning}" in cli("prewarm", "job", "--dry-run", *options).stderr


def test_a_later_query_replaces_one_of_its_name(cli):
    first, second = (json.dumps({"chains": [protein(text)]}) for text in ("MK", "MKT"))
    assert tokens(cli, "a.json", f'{{"queries": {{"a": {first},\n"a": {second}}}}}') == [3]
    assert "a.json:1: OpenFold3 skips 'a'" in cli("prewarm", "a.json", "--dry-run").stderr


def test_a_bare_ligand_is_a_code_to_alphafold3_and_smiles_to_protenix(cli):
    job = '[{"sequences": [{"ligand": {"ligand": "CO"}}]}]'  # cobalt, or methanol
    assert tokens(cli, "a.json", job, "--token-rule", "alphafold3") == [1]
    assert tokens(cli, "a.json", job) == [2]


def test_a_users_dictionary_adds_and_replaces_codes(cli):
    write(cli, "my.cif.gz", gzip.compress(DICTIONARY.replace("\n", "\r\n").encode()))
    job = openfold3(
        protein(non_canonical_residues={5: "my-1"}),
        ligand(ccd_codes="MY-1"),
        ligand("M", ccd_codes="ATP"),
    )
    assert tokens(cli, "a.json", job, "--ccd", "my.cif.gz") == [19 + 3 + 4 + 1]
    write(cli, "my.cif", DICTIONARY.replace("'C 2'", "C"))  # now with a backbone
    job = openfold3(protein(non_canonical_residues={5: "MY-1", 20: "MY-1"}))
    assert tokens(cli, "a.json", job, "--ccd", "my.cif", "--preset", "protenix") == [18 + 3 + 4]


def test_alphafold3_jobs_bring_their_own_dictionary(cli):
    entity = {"ligand": {"id": "A", "ccdCodes": ["MY-1", "GTP"]}}
    (cli.folder / "in").mkdir()
    write(cli, "in/my.cif", DICTIONARY)
    assert tokens(cli, "a.json", alphafold3(entity, userCCD=DICTIONARY)) == [4 + ATP + 1]
    assert tokens(cli, "in/a.json", alphafold3(entity, userCCDPath="my.cif")) == [4 + ATP + 1]
    assert "not a file" in refusal(cli, "a.json", alphafold3(entity, userCCDPath="in"))


def test_a_broken_dictionary_is_refused(cli):
    write(cli, "my.cif", DICTIONARY.replace("MY-1 HXT H Y", "MY-1 HXT"))
    assert "my.cif:19: the loop" in refusal(cli, "a.fa", ">a\nMK\n", "--ccd", "my.cif")


def test_plain_fasta_records_are_jobs_unless_told_otherwise(cli):
    text = ">sp|P1|ONE first\nMKT\nAY\n>two\nMK:TAYI\n"
    found = jobs(cli, "a.fasta", text)
    assert [(job["name"], job["tokens"]) for job in found] == [
        ("sp|P1|ONE", 5),
        ("two", 6),
    ]
    assert "--fasta chains" in cli("prewarm", "a.fasta", "--dry-run").stderr
    assert tokens(cli, "a.fasta", text, "--fasta", "chains") == [11]


def test_alphafold3s_jobs_are_padded_unasked_and_boltzs_are_not(cli):
    write(cli, "a.json", alphafold3({"protein": {"id": "A", "sequence": "A" * 130}}))
    write(cli, "b.fasta", ">A|protein\n" + "A" * 70)

    def lengths(*words):
        return cli.json("prewarm", *words, "--dry-run")["lengths"]

    assert lengths("a.json") == [256]
    assert lengths("a.json", "b.fasta") == [70, 256]
    assert lengths("a.json", "--buckets", "100,200") == [200]
    assert lengths("a.json", "--preset", "openfold3") == [130]
    assert lengths("--preset", "alphafold3", "--lengths", "300,6000") == [384, 512, 6000]


@pytest.mark.parametrize(
    "count, on_main, in_release",
    [(1, 128, 256), (128, 128, 256), (129, 256, 256), (359, 384, 512), (385, 512, 512)],
)
def test_alphafold3s_release_and_main_branch_both_get_their_bucket(cli, count, on_main, in_release):
    write(cli, "a.json", alphafold3({"protein": {"id": "A", "sequence": "A" * count}}))
    both = sorted({on_main, in_release})
    for buckets in (), ("--buckets=alphafold3",):
        report = cli.json("prewarm", "a.json", *buckets, "--dry-run")
        assert (report["lengths"], report["jobs"][0]["length"]) == (both, on_main)
    row = cli("prewarm", "a.json", "--dry-run").stdout.splitlines()[1]
    assert f" {' or '.join(map(str, both))}  a.json" in row


@pytest.mark.parametrize(
    "buckets, padded",
    [
        ("colabfold", [60, 71, 100]),
        ("colabfold:0", [50, 55, 60, 61, 95, 100]),
        ("colabfold:45", [95, 100]),
    ],
)
def test_colabfold_pads_a_job_for_the_next_ones(cli, buckets, padded):
    write(cli, "n.txt", "100 55 61 50 95 60")
    assert cli.json("prewarm", "n.txt", "--buckets", buckets, "--dry-run")["lengths"] == padded


@pytest.mark.parametrize(
    "last, words, lengths",
    [
        ("A" * 55, (), [40, 55]),
        ("A" * 55, ("--preset=alphafold2",), [40, 55]),
        ("A" * 50 + ":" + "G" * 5, (), [30, 35, 55]),  # the multimer model takes all three
        ("A" * 55, ("--preset=openfold",), [30, 35, 55]),
        ("A" * 55, ("--lengths=70",), [30, 35, 55, 70]),
    ],
)
def test_colabfolds_jobs_are_padded_unasked_if_none_is_a_complex(cli, last, words, lengths):
    write(cli, "a.csv", f"id,sequence\na,{'A' * 30}\nb,{'A' * 35}\nc,{last}\n")
    assert cli.json("prewarm", "a.csv", *words, "--dry-run")["lengths"] == lengths


def test_alphafold2_takes_a_list_of_lengths_as_it_is(cli):
    write(cli, "n.txt", "30 55")
    assert cli.json("prewarm", "n.txt", "--preset=alphafold2", "--dry-run")["lengths"] == [30, 55]


@pytest.mark.parametrize("padding", ["", "-1", "1.1", "999999999999"])
def test_colabfolds_padding_is_a_count(cli, padding):
    result = cli("prewarm", "--lengths", "9", "--buckets", f"colabfold:{padding}", status=2)
    assert "padding is a number" in result.stderr


def test_buckets_pad_lengths_and_leave_counts(cli):
    write(cli, "n.txt", "76 256 257 590 5000 6000")
    report = cli.json("prewarm", "n.txt", "--buckets", "alphafold3", "--dry-run")
    assert [job["tokens"] for job in report["jobs"]] == [76, 256, 257, 590, 5000, 6000]
    assert report["lengths"] == [128, 256, 384, 512, 768, 5120, 6000]
    assert cli.json("prewarm", "--buckets", "512,256", "--dry-run")["lengths"] == [
        256,
        512,
    ]
