"""Folders as users have them: with strays, subfolders, several models and very many jobs."""

import gzip
import json
import os
from pathlib import Path

import pytest
from job_samples import alphafold3, openfold3, protein

OPENFOLD3 = openfold3(protein("A" * 30))
BOLTZ = f"sequences:\n- protein: {{id: A, sequence: {'A' * 40}}}\n"
PROTENIX = json.dumps(
    [{"sequences": [{"proteinChain": {"sequence": "A" * 50}}], "modelSeeds": [1]}]
)
ALIGNMENT = "#3\t2\n>101\nMKT\n>hit\nM-T\n"


def fill(cli, files):
    for name, content in files.items():
        path = cli.folder / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def read(cli, *options):
    result = cli("prewarm", "in", "--dry-run", "--json", *options)
    return [job["tokens"] for job in json.loads(result.stdout)["jobs"]], result.stderr


def test_a_folder_gives_its_job_files_and_names_the_rest(cli):
    fill(cli, {"a.json": OPENFOLD3, "b.FASTA.gz": gzip.compress(b">b\nMKT\n")})
    fill(cli, {"runner.yml": "seeds: [1]\n", "._a.json": b"\0\5", "msas/hits.fasta": ">x\nM-K\n"})
    counts, warnings = read(cli)
    assert counts == [30, 3] and "msas, runner.yml; --recursive" in warnings


STRAYS = {
    "empty.json": "",
    "blank.fasta": " \n",
    "comments.yaml": "# to do\n",
    "ids.txt": "1abc\n2xyz\n",
    "log.txt": "2026-01-05 12:00:01 Running, num_heads=4\n",
    "run.txt": "[INFO] reading 3 sequences and 2 queries\n",
    "search.txt": "Time: 12:00: done\nQuery sequences: 12\n",
    "notes.txt": "Sequence length is limited, see below\nfor more, ask\n",
    "README.txt": "```\nboltz predict .\n```\n",
    "blob.txt": b"\x80\x04\0\0\0\0\0\0\0\0\0",
    "metrics.json": '{"loss": NaN}',
    "history.json": '{"step": 1}\n{"step": 2}\n',
    "seeds.json": "[0, 1, 2]",
    "pae.json": '{"pae": [' + "0," * 2_100_000 + "0]}",
    "config.yaml": "sequences: inputs.fasta\n",
    "deploy.yaml": "kind: Job\n---\nkind: Service\n",
    "ranking.csv": "model,rank\na,1\n",
    "msa.csv": "key,sequence\n-1,MK-T\n",
    "two.csv": "name,length,tokens\na,76,90\n",
    "a.a3m": ALIGNMENT,
}


@pytest.mark.parametrize("name", STRAYS)
def test_a_stray_is_skipped_in_a_folder(cli, name):
    fill(cli, {"job.json": OPENFOLD3, name: STRAYS[name]})
    counts, warnings = read(cli)
    assert counts == [30] and f"not a job file: {name}" in warnings
    assert ("both 'length' and 'tokens'" in warnings) == (name == "two.csv")
    if name not in ("a.a3m", "ranking.csv"):  # which are what they seem, if the user names them
        assert f"in/{name}" in cli("prewarm", f"in/{name}", "--dry-run", status=2).stderr


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("b.json", "{"),
        ("b.json", OPENFOLD3.replace(":", "", 1)),
        ("b.yaml", BOLTZ.replace("}", "")),
        ("b.fasta", ">a\nM4\n"),
        ("b.txt", OPENFOLD3[:-1]),
        ("b.txt", BOLTZ.replace("}", "")),
        ("b.txt", "76\n12x\n"),
        ("b.csv", "id,sequence\na,\n"),
    ],
)
def test_a_broken_job_is_named_and_stops_no_other(cli, name, content):
    fill(cli, {"a.json": OPENFOLD3, name: content, "c.yaml": BOLTZ})
    for paths in ["in"], ["in/a.json", f"in/{name}", "in/c.yaml"]:
        result = cli("prewarm", *paths, "--dry-run", "--json", status=2)
        report = json.loads(result.stdout)
        assert report["lengths"] == [30, 40]
        (cause,) = report["broken"]
        assert cause.startswith(f"in/{name}:") and f"error: {cause}" in result.stderr


def queries(*sequences):
    chains = (json.loads(openfold3(protein(s)))["queries"].popitem()[1] for s in sequences)
    return json.dumps({"queries": {f"q{i}": query for i, query in enumerate(chains)}})


@pytest.mark.parametrize(
    "content",
    [
        queries("AAA", None, "AAAAA"),
        json.dumps(
            [{"sequences": [{"proteinChain": {"sequence": s}}]} for s in ("AAA", "", "AAAAA")]
        ),
        ">a\nAAA\n>b\nM4\n>c\nAAAAA\n",
        "id,sequence\na,AAA\nb,\nc,AAAAA\n",
    ],
)
def test_a_broken_job_stops_no_other_of_its_file(cli, content):
    fill(cli, {"jobs": content})
    report = cli.json("prewarm", "in/jobs", "--buckets=3,5,7", "--dry-run", status=2)
    assert (report["lengths"], len(report["broken"])) == ([3, 5], 1)


def test_the_jobs_beside_a_broken_one_are_compiled(cli):
    fill(cli, {"a.yaml": "sequences: [", "b.yaml": BOLTZ})
    call = "--heads=2", "--head-dim=16", "--arch=gfx942"
    assert "left out 1 broken job" in cli("prewarm", "in", *call, status=2).stderr
    cli("prewarm", "--lengths=40", *call, "--check")
    cli("prewarm", "in", *call, "--check", status=2)
    cli("doctor", "in", *call, status=2)


def test_a_folder_of_broken_jobs_gets_no_kernels(cli):
    fill(cli, {"a.yaml": "sequences: [", "b.json": "{"})
    result = cli("prewarm", "in", "--arch=gfx942", status=2)
    assert result.stdout == "" and result.stderr.startswith("error: in/a.yaml:")


def test_a_folder_without_jobs_is_an_error(cli):
    fill(cli, {"a.fasta": "", "sub/a.json": OPENFOLD3})
    message = cli("prewarm", "in", "--dry-run", status=2).stderr
    assert "no job files among a.fasta, sub; --recursive" in message


def test_alignments_are_jobs_only_for_colabfold(cli):
    fill(cli, {"a.a3m": ALIGNMENT, "b.fasta": ">b\nMK\n"})
    assert read(cli)[0] == read(cli, "--preset", "openfold")[0] == [2, 6]
    assert read(cli, "--preset", "boltz")[0] == [2]


def test_protenix_searches_subfolders_for_json(cli):
    fill(cli, {"a.json": PROTENIX, "x/y/b.json": PROTENIX, "x/hits.fasta": ">b\nMK\n"})
    assert read(cli)[0] == read(cli, "--preset", "protenix")[0] == [50, 50]
    assert read(cli, "--no-recursive")[0] == read(cli, "--preset", "boltz")[0] == [50]
    assert read(cli, "--recursive")[0] == [50, 2, 50]


def test_links_lead_to_each_folder_once(cli):
    fill(cli, {"x/a.json": OPENFOLD3, "../outside.yaml": BOLTZ, "../more/b.json": PROTENIX})
    links = {"x/up": "..", "x/out": "../..", "y": "x", "z": "../more", "loop.json": "loop.json"}
    for name, target in links.items():
        (cli.folder / "in" / name).symlink_to(target)
    assert read(cli, "--recursive")[0] == [30, 50]


def kernels(cli, *args):
    report = cli.json("prewarm", *args, "--dry-run", "--arch", "gfx942")
    return {kernel["kernel"] for kernel in report["kernels"]}


def test_each_job_gets_the_kernels_of_its_own_model(cli):
    fill(cli, {"a.json": OPENFOLD3, "b.yaml": BOLTZ, "c.json": PROTENIX})
    lengths = {"openfold3": 30, "boltz": 40, "protenix": 50}
    presets = [f"--preset={name}" for name in lengths]

    def expected(more=""):
        return set().union(
            *(
                kernels(cli, "--preset", name, "--lengths", f"{n}{more}")
                for name, n in lengths.items()
            )
        )

    assert kernels(cli, "in") == kernels(cli, "in", *presets) == expected()
    fill(cli, {"d.fasta": f">d\n{'A' * 60}\n"})  # which is no one model's
    assert kernels(cli, "in") == kernels(cli, "in", *presets) == expected(",60")
    assert kernels(cli, "in", "--preset=boltz") == kernels(
        cli, "--preset=boltz", "--lengths=30..60:10"
    )


def test_a_long_run_prints_only_its_first_jobs_and_warnings(cli):
    fill(cli, {"a.fasta": "".join(f">job{i}\nMKU{'A' * (i % 3)}\n" for i in range(500))})
    result = cli("prewarm", "in", "--dry-run")
    assert "job49 " in result.stdout and "job50 " not in result.stdout
    assert "and 450 more: 500 jobs, with 3 lengths from 3 to 5" in result.stdout
    assert result.stderr.count("'U'") == 50 and "and 450 more" in result.stderr
    assert len(read(cli)[0]) == 500


def usage(cli, *args):
    """The bytes that a run reads, and the most memory that it holds."""
    with open(cli.folder / "out.json", "w") as out:
        process = cli.start("prewarm", *args, "--dry-run", "--json", stdout=out, stderr=None)
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    bytes_read = int(Path(f"/proc/{process.pid}/io").read_text().split()[1])
    _, status, resources = os.wait4(process.pid, 0)
    process.returncode = status
    assert status == 0
    return bytes_read, resources.ru_maxrss * 1024


def test_a_shared_dictionary_is_read_once(cli):
    dictionary = "data_MY\n_chem_comp_atom.type_symbol C\n" + "# padding\n" * 200_000
    job = alphafold3({"ligand": {"id": "A", "ccdCodes": ["MY"]}}, userCCDPath="my.cif")
    fill(cli, {"my.cif": dictionary} | {f"{i}.json": job for i in range(20)})
    one_job = usage(cli, "in/0.json")[0]  # with what the program's start reads
    assert one_job > len(dictionary) > usage(cli, "in")[0] - one_job


def test_a_million_jobs_are_streamed(cli):
    fill(cli, {"a.txt": "1..1000\n" * 1000})
    assert usage(cli, "in")[1] < 400e6
    assert (cli.folder / "out.json").read_bytes().count(b'"tokens"') == 1_000_000
