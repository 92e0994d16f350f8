"""Random jobs, against the counts that compare_with_models.py took from the models' own code."""

import json
from pathlib import Path

import pytest
from job_samples import write

TABLE = Path(__file__).with_name("model_counts.jsonl")


@pytest.mark.parametrize("rule", ["openfold3", "boltz1", "boltz2", "protenix", "alphafold3"])
def test_exact_counts_are_the_models(cli, rule):
    rows = [json.loads(line) for line in TABLE.read_text().splitlines()]
    cases = {f"in/{i}{row['suffix']}": row for i, row in enumerate(rows) if row["rule"] == rule}
    (cli.folder / "in").mkdir()
    for name, case in cases.items():
        write(cli, name, case["text"])
    jobs = cli.json("prewarm", "in", "--token-rule", rule, "--dry-run")["jobs"]
    assert len(jobs) == len(cases) >= 100
    exact = [job for job in jobs if job["exact"]]
    assert [job for job in exact if job["tokens"] != cases[job["file"]]["tokens"]] == []
    # Marking every count as inexact would pass the line above.
    assert len(exact) >= (0.8 if rule == "protenix" else 0.9) * len(cases)
