"""Files as people save them, wrong files, and files past the limits."""

import gzip
import random

import pytest
from job_samples import (
    COMPLEX,
    COMPLEX_TOKENS,
    alphafold3,
    jobs,
    ligand,
    openfold3,
    protein,
    refusal,
    tokens,
    write,
)

WAYS_TO_SAVE = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be without a mark": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "utf-16-le without a mark": lambda text: text.encode("utf-16-le"),
    "latin-1": lambda text: text.replace("id: ", "id:\xa0").replace("|a.", "|é.").encode("latin-1"),
    "blank lines": lambda text: "\n \n" + text.replace("\n", "  \n\n"),
    "no-break spaces": lambda text: text.replace("id: ", "id:\xa0"),
    "gzip": lambda text: gzip.compress(text.encode("utf-16")),
    "gzip members": lambda text: b"".join(gzip.compress(t.encode()) for t in (text[:9], text[9:])),
}


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_the_way_a_file_was_saved_changes_nothing(cli, way):
    for name, text in COMPLEX.items():
        assert tokens(cli, name, WAYS_TO_SAVE[way](text)) == [COMPLEX_TOKENS], name


def test_plain_fasta_is_tidied(cli):
    assert tokens(cli, "a.fa", ";old comment\n>a\nMKT\n\nay i\n*\n>b\nM\xa0K") == [6, 2]
    assert tokens(cli, "a.txt", ";old comment\n >a\nMKT\n") == [3]
    assert tokens(cli, "a.fa", ">café\nMK\xa0T\xa0\n".encode("latin-1")) == [3]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_wide_text_with_no_mark_may_begin_with_a_greek_name(cli, encoding):
    (job,) = jobs(cli, "a.fa", ">β-catenin\nMKT\n".encode(encoding))
    assert (job["name"], job["tokens"]) == ("β-catenin", 3)


@pytest.mark.parametrize("name", COMPLEX)
def test_the_content_tells_the_format(cli, name):
    report = cli.json("prewarm", "-", "--dry-run", input=COMPLEX[name])
    assert [job["tokens"] for job in report["jobs"]] == [COMPLEX_TOKENS]


@pytest.mark.parametrize(
    "text",
    [
        "76\n128\n192\n",
        'length\n"76"\n128.0;192 # two\n',
        "76, 128..200:64",
        "76 # heads=4, sequences: 3\n128\n192\n",
        "[76,128,192]",
    ],
)
def test_lists_of_lengths(cli, text):
    assert tokens(cli, "lengths.txt", text) == [76, 128, 192]


WRONG_FILES = [
    ("a.json", '{\n"queries": {\n"a" 1}}', "a.json:3: not valid JSON"),
    ("a.json", '{"queries": [1,\n]}', "a.json:2: not valid JSON: remove the comma"),
    ("a.json", "```json\n{}\n```", "a.json:1: remove the ``` lines"),
    ("a.yaml", "sequences:\n- protein:\n\tid: A", "a.yaml:3: not valid YAML: indent with spaces"),
    ("a.json", '{"seeds": [1]}', "a.json:1: not a job file"),
    ("a.json", alphafold3({"rna": {"sequence": "AC-G"}}), "a.json:6: '-' after 2 residues"),
    ("a.json", openfold3(protein(molecule_type="lipid")), "a.json:6: 'molecule_type'"),
    ("a.json", openfold3(protein(None)), "a.json:5: 'sequence' is missing"),
    ("a.json", openfold3(ligand()), "a.json:5: a ligand needs"),
    (
        "a.json",
        openfold3(protein(non_canonical_residues={"S13": "SEP"})),
        "a.json:10: 'S13' is not a position",
    ),
    ("a.json", openfold3(), "a.json:3: 'job' has no tokens"),
    ("a.json", " \n", "a.json: the file is empty"),
    ("a.yaml", "sequences:\n- protein: {id: A\n- x", "a.yaml:3: not valid YAML"),
    ("a.yaml", "sequences:\n- protien: {sequence: MK}", "a.yaml:2: 'protien'"),
    ("a.yaml", "sequences:\n- protein:\n  sequence: MK", "a.yaml:2: an entry"),
    ("a.yaml", "sequences: []\nsequences: []", "a.yaml:2: 'sequences' is given twice"),
    ("a.yaml", "sequences: []\n---\nsequences: []", "a.yaml:3: a second document"),
    ("a.yaml", ",", "a.yaml:1: not valid YAML"),
    ("a.fasta", "MKT\n", "a.fasta:1: a FASTA file begins"),
    ("a.fasta", ">a\n>b\nMK\n", "a.fasta:1: 'a' has no sequence"),
    ("a.fasta", ">a\nMK*\nTA\n", "a.fasta:3: the sequence goes on"),
    ("a.fasta", ">a\nMK\n\nT4\n", "a.fasta:4: '4'"),
    ("a.fasta", ">A|protein\nMK\n>B|smile\nCC\n", "a.fasta:3: a Boltz header"),
    ("a.yaml", "sequences:\n- dna: {sequence: A, modifications: [{position: 2}]}", "from 1 to 1"),
    ("a.json", '[{"sequences": [{"ligand": {"ligand": "ATP"}}]}]', "write CCD_ATP"),
    ("a.txt", "76\n0\n", "a.txt:2: '0' is out of range"),
    ("a.txt", "76\n1,024\n", "a.txt:2: '1,024' seems to have a thousands separator"),
    ("a.txt", "76\n1.000\n", "a.txt:2: '1.000' is not a length"),
    ("a.gz", gzip.compress(b">a\nMKT\n")[:-3], "a.gz: the gzip data is cut short"),
    ("a.zip", b"PK\3\4", "a.zip: this is a zip file"),
    ("a.bin", bytes(range(2, 99)) + b"\0", "a.bin: this is not a text file"),
]


@pytest.mark.parametrize(("name", "content", "message"), WRONG_FILES, ids=lambda v: repr(v)[:24])
def test_a_wrong_file_gets_its_name_line_and_cause(cli, name, content, message):
    assert message in refusal(cli, name, content)


def test_a_missing_file_is_bad_input(cli):
    assert "absent.json" in cli("prewarm", "absent.json", "--dry-run", status=2).stderr


def alias_bomb():
    levels = [f"l{i}: &l{i} [{', '.join([f'*l{i - 1}'] * 9)}]" for i in range(1, 30)]
    return "\n".join(["l0: &l0 x", *levels, "sequences: *l29"])


PAST_A_LIMIT = {
    "json nesting": ("a.json", lambda: "[" * 100_000, "limit of 64"),
    "yaml nesting": ("a.yaml", lambda: "- " * 1000, "limit of 64"),
    "values": (
        "a.json",
        lambda: "[" + "0," * 2_000_000 + "0]",
        "limit of 2000000 values",
    ),
    "alias bomb": ("a.yaml", alias_bomb, "aliases take the file over the limit"),
    "aliases": (
        "a.yaml",
        lambda: "- &a x\n" + "- *a\n" * 10_001,
        "limit of 10000 aliases",
    ),
    "alias cycle": ("a.yaml", lambda: "sequences: &a [*a]", "a value that holds it"),
    "yaml size": ("a.yaml", lambda: "a: b\n" * 1_000_000, "MiB for YAML"),
    "gzip bomb": (
        "a.gz",
        lambda: gzip.compress(b"A" * 2**20) * 1000,
        "limit of 250 times",
    ),
    "tokens": ("a.fa", lambda: ">a\n" + "A" * 100_001, "limit of 100000 tokens"),
    "range": ("a.txt", lambda: "1..100000", "limit of 10000 lengths"),
    "lengths": ("a.txt", lambda: "1..9000\n9001..10001", "10001 different lengths"),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_a_file_past_a_limit_is_refused(cli, case):
    name, make, message = PAST_A_LIMIT[case]
    assert message in refusal(cli, name, make())


def test_a_file_that_is_too_large_is_not_read(cli):
    with open(cli.folder / "a.fasta", "wb") as sparse:
        sparse.truncate(2**30)
    assert "limit of 512.0 MiB" in cli("prewarm", "a.fasta", "--dry-run", status=2).stderr


def test_names_from_files_stay_text(cli):
    name = 'a\x1b[2J\x9b\n\u202e{}%s"é'
    content = openfold3(protein(), ligand(ccd_codes="\x1b]0;x\x07"), name=name)
    assert jobs(cli, "\x1b.json", content)[0]["name"] == name
    result = cli("prewarm", "\x1b.json", "--dry-run")
    assert r"a\x1b[2J\u009b\x0a\u202e{}%s" + '"é' in result.stdout
    assert all(line.isprintable() for line in (result.stdout + result.stderr).split("\n"))


def test_damaged_files_are_read_or_refused(cli):
    rng = random.Random(1)
    statuses = set()
    for name, text in list(COMPLEX.items()) * 30:
        data = bytearray(text.encode())
        at = rng.randrange(len(data))
        data[at : at + rng.randrange(4)] = rng.choice(
            [b"", *(bytes([c]) for c in b'[]{}",:*&>\n\xff')]
        )
        result = cli("prewarm", write(cli, name, bytes(data)), "--dry-run", status=None)
        assert result.returncode == 0 or f"error: {name}" in result.stderr, data
        statuses.add(result.returncode)
    assert statuses == {0, 2}
