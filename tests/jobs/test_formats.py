"""ColabFold's and Chai's files, and tables from spreadsheets."""

import pytest
from job_samples import ATP, PEPTIDE, jobs, refusal, tokens, write


def warnings(cli, name, *options):
    return cli("prewarm", name, "--dry-run", *options).stderr


@pytest.mark.parametrize(
    "text",
    [
        "name,length\nkinase,312\nfab,1536\n",
        "Length (aa)\tName\n312\tkinase\n1 536\tfab\n",
        "sep=;\nID;Mass;Tokens\nkinase;35,1;312,00\nfab;170,2;1.536\n",
        '"name","seq_len"\n"kinase","312"\n"fab","1,536"\n',
        ",name,numTokens\n0,kinase,312.0\n1,fab,1536.0\n",
        'Lengths of 2 targets,,\n,,\nName,Note,Length\nkinase,"a,\nb",312\n,,\nfab,,1536\n',
        "name,length\nkinase,312\n# old\nname,length\nfab,1536\n",
        "kinase,312\nfab,1536\n",
        "Sequences,\nname,length\nkinase,3.12E+02\nfab,1.536000e+03\n",
        "name   length\nkinase    312\nfab      1536\n",
    ],
)
def test_a_table_gives_names_and_lengths(cli, text):
    found = jobs(cli, "a.csv", text)
    assert [(job["name"], job["tokens"]) for job in found] == [("kinase", 312), ("fab", 1536)]
    assert warnings(cli, "a.csv") == ""


def test_a_comma_is_no_decimal_mark_where_it_parts_the_cells(cli):
    assert tokens(cli, "a.csv", 'name,length\na,"3,000"\n') == [3000]
    assert tokens(cli, "a.csv", 'length\n"3,000"\n') == [3000]
    assert "'3,000' could be 3 or 3000" in refusal(cli, "a.csv", "name;length\na;3,000\n")


def test_one_column_may_have_a_title_and_a_long_heading(cli):
    assert tokens(cli, "a.csv", 'My run\n\nSequence length\n312\n"1,536"\n') == [312, 1536]
    assert tokens(cli, "a.txt", "3.120000e+02\n7.600000e+01\n") == [312, 76]
    assert tokens(cli, "a.csv", "sequence\nMKT\nMK:AY\n") == [3, 4]


@pytest.mark.parametrize(
    ("text", "lengths", "warning"),
    [
        ("name,length\na,76\nb,\nTotal,76\n", [76], "a.csv:3: skipped 'b'"),
        ("name,length\na,76\nb,24\nTotal,100\n", [76, 24], "a.csv:4: skipped 'Total'"),
        ("Name;Länge\na;76\n", [76], "a.csv:1: the column 'Länge' is read as lengths"),
        ("11,312\n12,437\n", [11, 312, 12, 437], "all 2 columns are read as lengths"),
        ("length\n#DIV/0!\n# a note!\n76\n", [76], "a.csv:2: skipped '#DIV/0!'"),
        ("length\nn/a\n76\n", [76], "a.csv:2: skipped 'n/a'"),
        ("length,name\n#REF!,a\n76,b\n", [76], "a.csv:2: skipped 'a'"),
        ("length\n76\n34 350\n", [76, 34, 350], "a.csv:3: '34 350' is read as two lengths"),
        ('76\n"34,350"\n', [76, 34, 350], "a.csv:2: '34,350' is read as two lengths"),
        ("length\n76\n1,536\n", [76, 1, 536], "a.csv:3: '1,536' is read as two lengths"),
    ],
)
def test_what_is_guessed_in_a_table_gets_a_warning(cli, text, lengths, warning):
    assert tokens(cli, "a.csv", text) == lengths
    assert warning in warnings(cli, "a.csv")


@pytest.mark.parametrize("option", ["--lengths", "--buckets"])
def test_a_thousands_separator_in_an_option_gets_a_warning(cli, option):
    assert f"{option}: '1,536' is read as two" in warnings(cli, f"{option}=76,1,536")
    assert warnings(cli, f"{option}=76,536") == ""


def test_colabfolds_tables_have_a_job_in_each_row(cli):
    text = f"id\tlength\tsequence\n#1\t0\t{PEPTIDE}:mkt\n002\t0\tMK\n"
    assert [(job["name"], job["tokens"]) for job in jobs(cli, "a.tsv", text)] == [
        ("#1", 23),
        ("002", 2),
    ]


def test_colabfolds_typed_parts_are_for_alphafold3_alone(cli):
    text = f">a\n{PEPTIDE}:ccd|ATP|2:dna|\nACGT|3:smiles|C1;C;C;C;C;C1\n"
    assert tokens(cli, "a.fasta", text) == [20 + 2 * ATP + 12 + 6]
    (job,) = jobs(cli, "a.fasta", text, "--preset", "openfold")
    assert (job["tokens"], job["exact"]) == (20, False)
    (job,) = jobs(cli, "a.fasta", ">a\nMK:smiles|c1ccccc1\n")
    assert job["tokens"] == 8 and "upper case" in job["notes"][0]


def test_an_alignment_is_one_job_of_its_first_sequence(cli):
    hits = ">hit\nM-kkKT\n" * 200_000  # more than is read
    assert tokens(cli, "a.a3m", f">query\nMKT\nAY\n{hits}") == [5]
    assert tokens(cli, "a.a3m", "#3,2\t2,1\n>101\t102\nMKTAY\n\0") == [8]
    assert cli.json("prewarm", "-", "--dry-run", input="#3\t4\n>101\nMKT\n")["lengths"] == [12]
    assert tokens(cli, "a.a3m", "#3 4\n>101\nMKT\n") == [3]
    assert "a.a3m:1: ColabFold reads lengths and copies only" in warnings(cli, "a.a3m")
    assert "add up to 4" in jobs(cli, "a.a3m", "#4\t1\n>101\nMKT\n")[0]["notes"][0]


def test_chais_records_are_one_job(cli):
    assert tokens(cli, "a.fa", ">protein|a\nMKT\n>DNA|name=b\nac\ngt\n>ligand|c\nClCCl\n") == [10]
    (job,) = jobs(cli, "a.fa", ">protein|name=a\nMK(SEP)T\n>glycan|name=b\nNAG(4-1 NAG)\n")
    assert (job["tokens"], job["exact"]) == (3 + 10 + 2 * 15, False)
    assert tokens(cli, "a.fa", ">protein|protein\nMKT\n>ligand|ccd\nATP\n") == [3 + ATP]  # Boltz's


WRONG_FILES = [
    ("a.csv", "name,length,tokens\na,76,90\n", "a.csv:1: both 'length' and 'tokens'"),
    ("a.csv", "a,76,90\nb,80,95\n", "a.csv:1: columns 2 and 3 both hold numbers"),
    ("a.csv", "name,length\na,76\nb,1,536\n", "a.csv:3: the row has more than the table's 2"),
    ("a.csv", "name;length\na;1.000\n", "a.csv:2: '1.000' could be 1 or 1000"),
    ("a.csv", "name,length\na,76\nb,7.5\n", "a.csv:3: '7.5' is not a length"),
    ("a.csv", 'name,length\na,76\n"b,80\n', "a.csv:3: a quote is never closed"),
    ("a.csv", "name,length\n", "the table has no jobs"),
    ("a.csv", "id,sequence\na,\n", "a.csv:2: 'a' has no sequence"),
    ("a.csv", "name,length\na,1.54E+03\n", "a.csv:2: '1.54E+03' may have been rounded"),
    ("a.csv", "key,sequence\n-1,MKT\n", "an alignment for Boltz"),
    ("a.csv", "name,length\na,76" + "," * 20_000, "limit of 16384 columns"),
    ("a.csv", "title\n" * 21 + "name,length\na,76\n", "not a job file"),
    ("a.fa", ">a\nMK:\nion|MG\n", "a part's type is dna, rna, ccd or smiles, not 'ion'"),
    ("a.fa", ">a\nMK:ccd|ATP|two\n", "a.fa:2: the number of copies"),
    ("a.fa", ">a\nMK:ccd|ATP|99999\n", "limit of 100000 tokens"),
    ("a.fa", ">protein|name=a\nMK\n>smiles|name=b\nCC\n", "a.fa:3: a Chai header"),
    ("a.fa", ">protein|name=a\nMK(SEP\n", "a.fa:2: a '(' is never closed"),
    ("a.a3m", "#3,2\t1\n>a\nMKTAY\n", "a.a3m:1: the line has 2 lengths, but 1"),
    ("a.a3m", ">a\n" + "A\n" * 2**20, "limit of 1048576 bytes"),
]


@pytest.mark.parametrize(("name", "content", "message"), WRONG_FILES, ids=lambda v: repr(v)[:24])
def test_a_wrong_or_ambiguous_file_gets_its_cause(cli, name, content, message):
    assert message in refusal(cli, name, content)


NAME = '=1+1\x1b[2J\u202e{}%s"\\é'
QUOTED = '"' + NAME.replace('"', '""') + '"'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", f"name,length\n{QUOTED},76\n{QUOTED},\n"),
        ("a.csv", f"id,sequence\n{QUOTED},MK:ccd|\x1b\n"),
        ("a.fa", f">{NAME}\nMK:ccd|\x1b\n"),
        (f"{NAME}.a3m", "#1\t1\n>a\nMK\n"),
        (f"{NAME}.fa", ">protein|name=a\nM(\x1bX)\n"),
    ],
    ids=["lengths", "csv", "parts", "a3m", "chai"],
)
def test_names_stay_text(cli, name, content):
    assert jobs(cli, name, content)[0]["name"] == NAME
    result = cli("prewarm", write(cli, name, content), "--dry-run")
    assert r"=1+1\x1b[2J\u202e{}%s" in result.stdout and r"\x1b" in result.stderr
    assert all(line.isprintable() for line in (result.stdout + result.stderr).split("\n"))
