"""Times the models' real command lines, as stock and under `attnjit run`.

    python bench/commands
    python bench/commands openfold3 --run-options=--verify --model-options="--use_tf32 false"
    python bench/commands boltz --affinity --model-options=--use_potentials --stages

A command folds one protein with a ligand for each count of tokens, with the model's default
settings and a full-size checkpoint of random weights. Nothing is downloaded. Stock is plain
PyTorch for Boltz and Protenix, and OpenFold3's own Triton kernels. Each command starts with empty
caches, attnjit's and Triton's. Start-up is the time before the network begins its first job.

OpenFold3 and Protenix exit with 0 after a job has failed, so the structure files are counted.
Needs Python 3.12, and `attnjit` on PATH. Python's bytecode should exist, so run it twice at first.
"""

import argparse
import dataclasses
import json
import shlex
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])

from commands import jobs, programs, timing  # noqa: E402

MODES = ("stock", "attnjit")


def _sizes(text: str) -> list[int]:
    sizes = [int(size) for size in text.split(",")]
    if min(sizes) < jobs.FEWEST_TOKENS:
        raise argparse.ArgumentTypeError(f"a job needs at least {jobs.FEWEST_TOKENS} tokens")
    return sizes


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "bench/commands", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help=f"{', '.join(programs.PROGRAMS)}; default: all")
    add("--mode", choices=MODES, help="run only this one")
    add("--run-options", type=shlex.split, default=[], help="for `attnjit run`")
    add("--model-options", type=shlex.split, default=[], help="for the model, in both modes")
    add("--affinity", action="store_true", help="Boltz's second pass, with heads of a guessed size")
    add("--tokens", type=_sizes, default=[200, 300, 451], help="one job each: 200,300,451")
    add("--msa-rows", type=int, default=2048)
    add("--downloads", type=Path, default=Path("build/commands"), help="keeps the checkpoints")
    add("--prepare", action="store_true", help="only make the checkpoints")
    add("--out", type=Path, help="for logs and structures; default: a new folder in --downloads")
    add("--cache", type=Path, help="keep the kernels here, and so start warm the next time")
    add("--side-by-side", action="store_true", help="run all the commands at once")
    add("--stages", action="store_true", help="print when each stage began, and what it took")
    add("--cpu", action="store_true")
    add("--small", action="store_true", help="few blocks, recycles and steps")
    options = parser.parse_args()
    options.models = list(dict.fromkeys(options.models or programs.PROGRAMS))
    options.modes = [options.mode] if options.mode else MODES
    if unknown := set(options.models) - set(programs.PROGRAMS):
        parser.error(f"unknown model {unknown.pop()!r}: choose from {', '.join(programs.PROGRAMS)}")
    if options.affinity and "boltz" not in options.models:
        parser.error("--affinity is Boltz's")
    if "attnjit" in options.modes and not options.prepare and not shutil.which("attnjit"):
        parser.error("attnjit is not on PATH")
    if options.out and options.out.exists() and any(options.out.iterdir()):
        parser.error(f"{options.out} is not empty, and a model skips jobs that it finds done")
    return options


@dataclasses.dataclass(frozen=True)
class Row:
    model: str
    mode: str
    folder: Path
    result: timing.Result
    problem: str


def measure(
    model: str,
    mode: str,
    work: list[jobs.Job],
    setting: programs.Setting,
    options: argparse.Namespace,
) -> Row:
    folder = options.out / f"{model}-{mode}"
    folder.mkdir()
    command = programs.PROGRAMS[model](work, folder, setting)
    cache = (options.cache or folder / "cache").resolve()
    variables = command.variables | {"TRITON_CACHE_DIR": str(cache / "triton")}
    words = command.words + options.model_options
    if mode == "stock" or setting.cpu:
        words = [*command.words, *command.plain_words, *options.model_options]
        variables |= command.plain_variables
    if mode == "attnjit":
        words = ["attnjit", "run", *options.run_options, "--", *words]
        variables["ATTNJIT_CACHE_DIR"] = str(cache / "attnjit")
    result = timing.run(words, variables, folder)

    problem = ""
    if result.status:
        problem = f"exit status {result.status}"
    elif result.structures < command.structures * len(work):
        problem = f"{result.structures} of {command.structures * len(work)} structures"
    elif model == "boltz" and setting.affinity and result.affinities < len(work):
        problem = f"{result.affinities} of {len(work)} affinities"
    row = Row(model, mode, folder, result, problem)
    print(describe(row, options.stages), file=sys.stderr, flush=True)
    return row


def describe(row: Row, with_stages: bool) -> str:
    lines = [f"{row.model}, {row.mode}: {row.result.seconds:.1f} s, in {row.folder}"]
    if with_stages:
        for stage in row.result.stages:
            lines.append(f"  {stage.start:7.2f} +{stage.end - stage.start:6.2f}  {stage.name}")
    log = (row.folder / "log.txt").read_text(errors="replace").splitlines()[1:]
    ours = [line for line in log if line.startswith(("attnjit", "warning: attnjit"))]
    return "\n".join(lines + [f"  | {line}" for line in (log[-15:] if row.problem else ours)])


def print_table(rows: list[Row]) -> None:
    stock = {row.model: row for row in rows if row.mode == "stock" and not row.problem}
    print("| model | mode | seconds | speed-up | start-up | network | structures |")
    print("| --- " * 7 + "|")
    for row in rows:
        result = row.result
        ratio = ""
        if row.model in stock and not row.problem:
            ratio = f"{stock[row.model].result.seconds / result.seconds:.2f}"
        start_up = f"{result.start_up:.1f} ({result.start_up / result.seconds:.0%})"
        outcome = f"FAILED: {row.problem}" if row.problem else result.structures
        cells = (row.model, row.mode, f"{result.seconds:.1f}", ratio, start_up)
        print("|", *(f"{cell} |" for cell in (*cells, f"{result.network:.1f}", outcome)))


def main() -> int:
    options = parse_arguments()
    downloads = options.downloads.resolve()
    setting = programs.Setting(downloads, options.cpu, options.small, options.affinity)
    needed = options.models + (["boltz-affinity"] if options.affinity else [])
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda what: programs.download(what, setting), needed))
    if options.prepare:
        return 0

    options.out = Path(options.out or tempfile.mkdtemp(prefix="run-", dir=downloads)).resolve()
    work = jobs.make(options.out / "msas", options.tokens, options.msa_rows)
    cases = [(model, mode) for model in options.models for mode in options.modes]
    with ThreadPoolExecutor(len(cases) if options.side_by_side else 1) as pool:
        started = [pool.submit(measure, *case, work, setting, options) for case in cases]
    rows = [future.result() for future in started]
    results = json.dumps([dataclasses.asdict(row) for row in rows], default=str)
    (options.out / "results.json").write_text(results)
    print_table(rows)
    return 1 if any(row.problem for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
