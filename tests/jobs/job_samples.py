"""Small job files, and a way to count them. Expected counts come from chemical formulae."""

import json

PEPTIDE = "MKTAYIAKQRQISFVKSHFS"  # 20 residues
ASPIRIN = "CC(=O)Oc1ccccc1C(=O)O"  # C9 H8 O4: 13 heavy atoms
ATP = 31  # C10 H16 N5 O13 P3


def openfold3(*chains, name="job"):
    return json.dumps({"queries": {name: {"chains": list(chains)}}}, indent=2)


def protein(sequence=PEPTIDE, ids="A", **fields):
    return {
        "molecule_type": "protein",
        "chain_ids": ids,
        "sequence": sequence,
        **fields,
    }


def ligand(ids="L", **fields):
    return {"molecule_type": "ligand", "chain_ids": ids, **fields}


def alphafold3(*entities, **fields):
    job = {
        "name": "job",
        "sequences": list(entities),
        "dialect": "alphafold3",
        **fields,
    }
    return json.dumps(job, indent=2)


# One complex in each format: two peptides, three ATP and aspirin.
COMPLEX_TOKENS = 2 * 20 + 3 * ATP + 13
COMPLEX = {
    "of3.json": openfold3(
        protein(ids=["A", "B"], description="café"),
        ligand(["C", "D", "E"], ccd_codes="ATP"),
        ligand(smiles=ASPIRIN),
    ),
    "af3.json": alphafold3(
        {
            "protein": {
                "id": ["A", "B"],
                "sequence": PEPTIDE,
                "unpairedMsa": ">q\nMK-T\n",
            }
        },
        {"ligand": {"id": ["C", "D", "E"], "ccdCodes": ["ATP"]}},
        {"ligand": {"id": "F", "smiles": ASPIRIN}},
    ),
    "server.json": json.dumps(
        [
            {
                "name": "job",
                "sequences": [
                    {"proteinChain": {"sequence": PEPTIDE, "count": 2}},
                    {"ligand": {"ligand": "CCD_ATP", "count": 3}},
                    {"ligand": {"ligand": ASPIRIN, "count": 1}},
                ],
            }
        ],
        indent=2,
    ),
    "boltz.yaml": f"""version: 1
sequences:
  - protein:
      id: [A, B]  # café
      sequence: {PEPTIDE}
  - ligand:
      id: [C, D, E]
      ccd: ATP
  - ligand:
      id: F
      smiles: '{ASPIRIN}'
""",
    "boltz.fasta": f">A|protein|a.a3m\n{PEPTIDE}\n>B|protein\n{PEPTIDE}\n"
    + "".join(f">{chain}|ccd\nATP\n" for chain in "CDE")
    + f">F|smiles\n{ASPIRIN}\n",
}


def write(cli, name, content):
    (cli.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def jobs(cli, name, content, *options):
    # A shard that holds no kernel keeps the run to reading the file.
    no_kernels = "--arch", "gfx942", "--shard", "999999/1000000"
    return cli.json("prewarm", write(cli, name, content), "--dry-run", *no_kernels, *options)[
        "jobs"
    ]


def tokens(cli, name, content, *options):
    """The token counts of a file's jobs, all of which must be exact."""
    found = jobs(cli, name, content, *options)
    assert all(job["exact"] for job in found), found
    return [job["tokens"] for job in found]


def refusal(cli, name, content, *options):
    result = cli("prewarm", write(cli, name, content), "--dry-run", *options, status=2)
    assert result.stdout == "" or "error: left out 1 broken job" in result.stderr
    return result.stderr
