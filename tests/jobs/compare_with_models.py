"""Compares token counts with those of the models' own code, on seeded random jobs.

Run it by hand, in a Python that has biotite, RDKit and the models to compare: openfold3, boltz,
protenix or alphafold3. Boltz needs the Biopython that it pins, as later ones drop tabs from FASTA.
It fails if a count that is marked exact differs, or if attnjit refuses a
job that the model takes. `--jobs 120 --seed 1 --save tests/jobs/model_counts.jsonl` remakes the
table that test_model_counts.py checks.
"""

import argparse
import collections
import contextlib
import importlib.util
import io
import json
import logging
import os
import random
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import model_counters
from biotite.structure import info
from random_jobs import IONS, USUAL_CODES, Generator
from rdkit import RDLogger

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = os.environ.get("ATTNJIT_TEST_CLI", ROOT / "build/bin/attnjit")
RULES = ["openfold3", "boltz1", "boltz2", "protenix", "alphafold3"]


def rare_codes(rng):
    """Components from the whole dictionary, small enough for the models to embed them quickly."""
    table = info.get_ccd()["chem_comp"]
    columns = (table[name].as_array(str).tolist() for name in ("id", "type", "formula_weight"))
    kinds = collections.defaultdict(list)
    for code, kind, weight in zip(*columns, strict=True):
        if weight.replace(".", "").isdigit() and 12 < float(weight) < 450:
            words = kind.upper().replace(",", " ").replace("-", " ").split()
            for word in {"PEPTIDE", "DNA", "RNA", "SACCHARIDE", "POLYMER"}.intersection(words):
                kinds[word].append(code)
    some = {word: rng.sample(codes, 100) for word, codes in sorted(kinds.items())}
    return {
        "protein": some["PEPTIDE"],
        "nucleic": some["DNA"] + some["RNA"],
        "ligand": some["SACCHARIDE"] + some["POLYMER"],
    }


def model_cases(rule, wanted, seed, scratch):
    """Jobs with the model's count, or None if it refuses them, until it has taken enough."""
    rng = random.Random(f"{rule} {seed}")
    generator = Generator(rng, rare_codes(rng))
    pools = [IONS, *USUAL_CODES.values(), *generator.rare_codes.values()]
    with contextlib.redirect_stdout(io.StringIO()):
        count = getattr(model_counters, rule)({code for pool in pools for code in pool}, scratch)
    taken = refused = 0
    while taken < wanted:
        suffix, text = generator.job(rule)
        path = scratch / f"job{suffix}"
        path.write_text(text)
        case = {"rule": rule, "tokens": None, "suffix": suffix, "text": text}
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                case["tokens"] = count(path)
            taken += 1
        except Exception as error:
            case["refusal"] = repr(error)[:100]
            if (refused := refused + 1) > taken + 20:
                raise RuntimeError(f"{rule} refuses most jobs: is it installed whole?") from error
        yield case


def verdict(case, scratch):
    if case["tokens"] is None:
        return "refused by the model"
    path = scratch / f"job{case['suffix']}"
    path.write_text(case["text"])
    options = "--dry-run", "--json", "--token-rule", case["rule"]
    result = subprocess.run([PROGRAM, "prewarm", path, *options], capture_output=True, text=True)
    if result.returncode != 0:
        print(case, result.stderr)
        return "WRONGLY REFUSED"
    (job,) = json.loads(result.stdout)["jobs"]
    if not job["exact"]:
        return "marked inexact, " + ("equal" if job["tokens"] == case["tokens"] else "different")
    if job["tokens"] != case["tokens"]:
        print(case, "but counted", job["tokens"])
        return "WRONG"
    return "exact"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rules", nargs="+", choices=RULES, default=RULES)
    parser.add_argument("--jobs", type=int, default=1000, help="that each model must take")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", type=Path, help="write the jobs that the models took")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    RDLogger.DisableLog("rdApp.*")

    taken = []
    failed = False
    for rule in options.rules:
        if importlib.util.find_spec(rule.rstrip("12")) is None:
            print(f"{rule}: not installed, so not compared")
            continue
        with tempfile.TemporaryDirectory() as folder:
            cases = list(model_cases(rule, options.jobs, options.seed, Path(folder)))
            verdicts = collections.Counter(verdict(case, Path(folder)) for case in cases)
        print(f"{rule}:", "; ".join(f"{n} {name}" for name, n in verdicts.most_common()))
        failed |= any(name.startswith("WRONG") for name in verdicts)
        taken += [case for case in cases if case["tokens"] is not None]
    if options.save:
        options.save.write_text("".join(json.dumps(case) + "\n" for case in taken))
    return 1 if failed or not taken else 0


if __name__ == "__main__":
    sys.exit(main())
