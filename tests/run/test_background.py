"""What `attnjit run` prewarms while its job runs."""

import json
import os
import re
import shlex
import time
from pathlib import Path

import pytest
from node import BOLTZ, PACKAGE, Node, children_of, closing_line, eventually, state_of

SEQUENCE = "A" * 77
CHAIN = {"molecule_type": "protein", "chain_ids": ["A"], "sequence": SEQUENCE}
FILES = {
    "my jobs/a.yaml": f"sequences:\n- protein: {{id: A, sequence: {SEQUENCE}}}\n",
    "q.json": json.dumps({"queries": {"q": {"chains": [CHAIN]}}}),
    "p.json": json.dumps([{"name": "p", "sequences": [{"proteinChain": {"sequence": SEQUENCE}}]}]),
    "out/old.json": "{}",
    "bf16.yml": "pl_trainer_args: {precision: bf16-mixed}",
    "fp16.yml": "pl_trainer_args: {precision: 16-mixed}",
    "wrong.yaml": "sequences: [",
}
WAIT = "#!/bin/sh\necho ready\nuntil [ -e released ]; do sleep 0.05; done\n"


@pytest.fixture
def node(cli):
    node = Node(cli)
    for name, text in FILES.items():
        node.write(name, text)
    for program in "boltz", "run_openfold", "protenix", "launch":
        node.write(f"bin/{program}", WAIT).chmod(0o755)
    cli.env["PATH"] = f"{node.folder}/bin:{cli.env['PATH']}"
    return node


BOLTZ_2 = "--preset=boltz"
BOLTZ_1 = "--preset=boltz1"
OPENFOLD3 = "--preset=openfold3 --dtype=fp32 --precision=tf32"
OPENFOLD3_BF16 = "--preset=openfold3 --dtype=bf16 --precision=full"
PROTENIX = "--preset=protenix-v2 --dtype=fp32 --precision=bf16"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-- boltz predict --out_dir out --override 'my jobs'", [BOLTZ_2, f"{BOLTZ_2} ./my jobs"]),
        (
            "-- launch -n 2 -m boltz.main predict 'my jobs/a.yaml' --model=boltz1",
            [BOLTZ_1, f"{BOLTZ_1} ./my jobs/a.yaml"],
        ),
        (
            "-- bin/run_openfold predict --query_json q.json --output-dir out",
            [OPENFOLD3, f"{OPENFOLD3} ./q.json"],
        ),
        (
            "-- run_openfold predict --query-json=q.json --runner-yaml bf16.yml --use_tf32 False",
            [OPENFOLD3_BF16, f"{OPENFOLD3_BF16} ./q.json"],
        ),
        (
            "--precision bf16 -- protenix pred -i p.json -d fp32 -n protenix-v2",
            [PROTENIX, f"{PROTENIX} ./p.json"],
        ),
        (
            "-- run_openfold predict --runner_yaml=fp16.yml",
            ["--preset=openfold3 --dtype=fp16 --precision=tf32"],
        ),
        ("-- run_openfold train", ["--preset=openfold3 --dtype=fp32"]),
        ("-- launch wrong.yaml out --job=q.json", ["./wrong.yaml", "./q.json"]),
    ],
)
def test_a_command_line_gives_the_generic_kernels_and_then_its_jobs(node, line, expected):
    (node.rocm / "exit").touch()  # a compiler that fails makes each prewarm short
    with node.running(*shlex.split(line), env={"ATTNJIT_LOG": "info"}) as run:
        started = (re.search(r"background: attnjit prewarm (.*)", text) for text in run.stderr)
        commands = (match[1].replace(str(node.folder), ".") for match in started if match)
        assert [next(commands) for _ in expected] == expected


def test_the_jobs_kernels_are_compiled_while_it_runs_and_counted(node):
    script = node.script(BOLTZ + "wait_to_be_released()")
    hidden = node.write("predict.sh", f"cd 'my jobs'; {script[0]} {script[1]} predict a.yaml")
    with node.running("--cache-dir=mine", "--", "sh", hidden) as run:
        eventually(lambda: node.has_kernels("my jobs", "--cache-dir=mine"))
        node.write("my jobs/released", "")
        line = closing_line(run.communicate()[1])
    needed = node.cli.json("prewarm", "my jobs", "--dry-run")["requested"]
    assert line.endswith(f"; {needed} kernels prewarmed")


def test_the_toolchain_is_that_of_the_jobs_pytorch(node):
    own = node.install_rocm("torch-rocm", "70051831")
    script = node.script(BOLTZ + "wait_to_be_released()")
    with node.running("--", *script, "boltz", "predict", "my jobs", env={"PYTORCH_LIBRARIES": own}):
        eventually(lambda: node.has_kernels("my jobs", env={"ATTNJIT_ROCM_PATH": own}))


def test_a_node_that_may_not_compile_prewarms_nothing(node):
    def log(policy):
        variables = {"ATTNJIT_LOG": "info", "ATTNJIT_ON_MISS": policy}
        return node.run(BOLTZ + "time.sleep(0.5)", env=variables).stderr

    assert "prewarm" not in log("never")
    assert "prewarm" in log("background")


def test_a_pipe_is_left_to_the_job(node):
    os.mkfifo(node.folder / "pipe.yaml")
    (node.rocm / "exit").touch()
    with node.running("--", "launch", "pipe.yaml", "q.json", env={"ATTNJIT_LOG": "info"}) as run:
        assert run.stderr.readline().endswith("/q.json\n")


def test_a_prewarm_that_outlives_the_job_is_ended_and_not_waited_for(node):
    (node.rocm / "hold").touch()
    with node.running("--", "boltz", "predict", "my jobs") as run:
        log = node.rocm / "compiles"
        workers = eventually(lambda: log.exists() and log.read_text().split())
        start = time.monotonic()
        node.release(run)
        assert time.monotonic() - start < 5
    eventually(lambda: {state_of(worker) for worker in workers} == {"Z"})


def test_the_prewarm_leaves_the_job_half_the_cores_and_yields_to_it(node):
    (node.rocm / "hold").touch()
    cores = sorted(os.sched_getaffinity(0))[:2]
    on_two_cores = {"preexec_fn": lambda: os.sched_setaffinity(0, cores)}
    with node.running("--", "boltz", "predict", "my jobs", **on_two_cores) as run:
        log = node.rocm / "compiles"
        worker = int(eventually(lambda: log.exists() and log.read_text().split())[0])
        lines = {pid: Path(f"/proc/{pid}/cmdline").read_text() for pid in children_of(run.pid)}
        (task,) = (pid for pid, line in lines.items() if "\0prewarm\0" in line)
        assert "\0--jobs=1\0" in lines[task]
        assert os.getpriority(os.PRIO_PROCESS, worker) >= min(os.nice(0) + 10, 19)
        assert os.getsid(worker) == os.getsid(run.pid)  # niceness counts only within a session


@pytest.mark.parametrize(
    ("module", "preset"),
    [
        ("boltzgen.model.models.boltz", "boltzgen"),
        ("esm.models.esmfold2.model", "esmfold2"),
        ("intellifold.openfold.model.model", "intellifold"),
        ("opendde.model.opendde", "opendde"),
        ("openfold.model.triangular_multiplicative_update", "openfold2"),
        ("rf3.model.RF3", "rf3"),
        ("transformers.models.esm.modeling_esmfold", "esmfold"),
    ],
)
def test_a_further_models_import_gives_its_generic_kernels(node, module, preset):
    (node.rocm / "exit").touch()
    node.write(f"site/{module.replace('.', '/')}.py", "")
    node.write(f"site/{module.partition('.')[0]}/__init__.py", PACKAGE)
    script = node.script(f"import {module}\nassert patches\nwait_to_be_released()")
    with node.running("--", *script, env={"ATTNJIT_LOG": "info"}) as run:
        started = (re.search(r"background: attnjit prewarm (.*)", text) for text in run.stderr)
        assert next(match[1] for match in started if match) == f"--preset={preset}"
    assert node.cli.json("prewarm", "--preset", preset, "--arch=gfx942", "--dry-run")["kernels"]
