"""The real command lines under `attnjit run`, with and without `--keep start-up`."""

import collections
import dataclasses
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from commands import jobs, programs

KEEP = ("--keep", "start-up")
ONE_PROBE = 2  # trying the initialiser out draws a small weight twice


@dataclasses.dataclass
class Outcome:
    status: int
    log: str
    events: collections.Counter
    files: dict


def run(folder, command, *options):
    """Takes the output folder away, so that the next run has the same paths."""
    probe = folder / "probe.txt"
    probe.write_text("")
    variables = command.variables | command.plain_variables
    path = [Path(__file__).parent / "site", folder / "site", os.environ["PYTHONPATH"]]
    variables |= {"PYTHONPATH": ":".join(map(str, path)), "PYTHONHASHSEED": "0"}
    variables |= {"PROBE": str(probe), "ATTNJIT_CACHE_DIR": str(folder / "kernels")}
    words = [os.environ["ATTNJIT_TEST_CLI"], "run", *options, "--", *command.words]
    done = subprocess.run(
        [*words, *command.plain_words], env=os.environ | variables, capture_output=True, text=True
    )
    out = folder / "out"
    files = {str(f.relative_to(out)): f.read_bytes() for f in out.rglob("*") if f.is_file()}
    shutil.rmtree(out, ignore_errors=True)
    assert "start-up as it is" not in done.stderr
    events = collections.Counter(probe.read_text().splitlines())
    return Outcome(done.returncode, done.stderr, events, files)


def command_for(model, folder, setting, tokens=(44, 42)):
    return programs.PROGRAMS[model](jobs.make(folder / "msas", tokens, 4), folder, setting)


def assert_same_files(fast, stock, structures, but=()):
    assert (fast.status, stock.status) == (0, 0), fast.log + stock.log
    assert sum(name.endswith(".cif") for name in stock.files) == structures, stock.log
    assert fast.files.keys() == stock.files.keys()
    differing = [name for name in stock.files if fast.files[name] != stock.files[name]]
    assert [name for name in differing if Path(name).name not in but] == []


def test_boltz_draws_nothing_and_writes_the_same_bytes(tmp_path, setting):
    command = command_for("boltz", tmp_path, setting)
    command.words.extend(["--seed", "7"])
    fast, stock = run(tmp_path, command), run(tmp_path, command, *KEEP)
    assert_same_files(fast, stock, structures=4)
    assert fast.events == {
        "draw": ONE_PROBE,
        "imports frozen": 1,
        "checkpoint adopted": 1,
        "weights dropped": 1,
    }
    assert stock.events.keys() == {"draw"} and stock.events["draw"] > 10 * ONE_PROBE


def test_protenix_draws_nothing_and_writes_the_same_bytes(tmp_path, setting):
    command = command_for("protenix", tmp_path, setting)
    fast, stock = run(tmp_path, command), run(tmp_path, command, *KEEP)
    assert_same_files(fast, stock, structures=4)
    assert fast.events == {"draw": ONE_PROBE, "imports frozen": 1}
    assert stock.events.keys() == {"draw"} and stock.events["draw"] > 10 * ONE_PROBE


def test_openfold3_writes_the_same_bytes_and_counts_the_same_failures(tmp_path, setting):
    command = command_for("openfold3", tmp_path, setting, tokens=(44, 42, 41))

    def run_with_two_files_blocked(*options):
        for job in ("job0000_44", "job0002_41"):
            blocked = f"out/{job}/seed_42/{job}_seed_42_sample_2_confidences.json"
            (tmp_path / blocked).mkdir(parents=True)
        return run(tmp_path, command, *options)

    fast, stock = run_with_two_files_blocked(), run_with_two_files_blocked(*KEEP)
    # These have the time of day in them, or the time taken.
    assert_same_files(fast, stock, structures=6, but=("timing.json", "experiment_config.json"))
    assert b"Failed Queries: job0000_44, job0002_41\n" in fast.files["summary.txt"]
    for outcome in (fast, stock):
        assert outcome.log.count("Failed to write predictions for query_id(s) job000") == 2
    assert stock.events == {"import of the data pipeline": 3}  # the command, and two workers
    assert fast.events == {
        "import of the data pipeline": 2,  # the command, and the server
        "imports frozen": 2,
        "checkpoint adopted": 1,
        "write in the background": 6,
        "weights dropped": 1,
    }


@pytest.mark.parametrize(
    ("model", "file", "part"),
    [("boltz", "boltz2_conf.ckpt", "state_dict"), ("protenix", "checkpoint/*.pt", "model")],
)
def test_a_checkpoint_that_lacks_a_weight_fails_as_in_stock(tmp_path, setting, model, file, part):
    whole = programs.download(model, setting)
    (path,) = Path(shutil.copytree(whole, tmp_path / "downloads" / whole.name)).glob(file)
    checkpoint = torch.load(path)
    lost = next(name for name in checkpoint[part] if name.endswith("tri_att_end.linear.weight"))
    del checkpoint[part][lost]
    torch.save(checkpoint, path)
    partial = dataclasses.replace(setting, downloads=tmp_path / "downloads")
    command = command_for(model, tmp_path, partial)
    for outcome in (run(tmp_path, command), run(tmp_path, command, *KEEP)):
        assert outcome.status == 1
        assert f'Missing key(s) in state_dict: "{lost}". ' in outcome.log
        assert not any(name.endswith(".cif") for name in outcome.files)
    shutil.rmtree(partial.downloads)


def test_a_fork_is_left_as_it_is(tmp_path, setting):
    installed = Path(importlib.util.find_spec("boltz").origin).parent
    fork = Path(shutil.copytree(installed, tmp_path / "site/boltz"))
    for name in ("main.py", "model/layers/initialize.py"):
        with open(fork / name, "a") as file:
            file.write("# changed\n")
    outcome = run(tmp_path, command_for("boltz", tmp_path, setting, tokens=[41]))
    assert outcome.status == 0, outcome.log
    assert outcome.events.keys() == {"draw"} and outcome.events["draw"] > 10 * ONE_PROBE


@pytest.mark.parametrize("model", ["boltz", "protenix"])
def test_importing_a_models_bare_package_does_not_import_pytorch(tmp_path, model):
    code = f"import sys, {model}; print('attnjit._speedups' in sys.modules, 'torch' in sys.modules)"
    words = [os.environ["ATTNJIT_TEST_CLI"], "run", "--", sys.executable, "-c", code]
    variables = os.environ | {"ATTNJIT_CACHE_DIR": str(tmp_path)}
    assert subprocess.check_output(words, env=variables, text=True) == "True False\n"
