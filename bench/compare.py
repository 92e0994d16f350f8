"""Runs cases on peers and reports the results; forward.py and backward.py choose the cases.

Each peer lives in processes of its own, so one that crashes or hangs takes no other with it. All
compile at once. Then they are timed one at a time, each case on every peer before the next case.
"""

import argparse
import contextlib
import dataclasses
import json
import multiprocessing
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import timing
from cases import Case, Inputs, make_inputs, relative_errors
from peers import PEERS

Row = dict[str, Any]

DEVICE = "cuda"
_LARGE_CASE_FLOPS = 2e12  # such cases take gigabytes, so few compile at once
_GRACE_SECONDS = 20
_CASE_SECONDS = 60


def _bind(
    peer: str, case: Case, backward: bool
) -> tuple[Inputs, Tensor | None, Callable[[], list[Any]]]:
    """The inputs, any output gradient, and a function that returns out and any gradients."""
    x = make_inputs(case, case.shape, DEVICE)
    leaves = [t.requires_grad_(backward) for t in (x.q, x.k, x.v, x.bias) if t is not None]
    forward = PEERS[peer].bind(x)
    if not backward:
        return x, None, lambda: [forward()]
    grad_out = torch.randn_like(x.q)

    def both() -> list[Any]:
        out = forward()
        seed = list(grad_out) if isinstance(out, list) else grad_out
        return [out, *torch.autograd.grad(out, leaves, seed)]

    return x, grad_out, both


def _measure(peer: str, case: Case, options: argparse.Namespace) -> Row:
    x, grad_out, run = _bind(peer, case, options.backward)
    results = [torch.stack(r) if isinstance(r, list) else r for r in run()]
    errors = relative_errors(x, results, grad_out)
    result_bytes = sum(result.nbytes for result in results)
    del results
    measured = timing.measure(run, options.seconds)
    flops = case.forward_flops * (3.5 if options.backward else 1)
    return {
        **dataclasses.asdict(measured),
        "tflops": flops / measured.ms / 1e9,
        "extra_bytes": measured.peak_bytes - result_bytes,
        "bias_and_mask_bytes": sum(t.nbytes for t in (x.bias, x.mask) if t is not None),
        "errors": errors,
    }


def _attempt(action: Callable[[], Row | None]) -> Row:
    try:
        return action() or {}
    except Exception as error:
        return {"failure": f"{type(error).__name__}: {error}"[:600]}
    finally:
        with contextlib.suppress(RuntimeError):
            torch.cuda.empty_cache()


def _serve(
    peer: str, cases: list[Case], options: argparse.Namespace, pipe: Connection, large: Any
) -> None:
    """A worker's life: compile all its cases, say so, then time the cases that it is sent."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)

    def compile_case(case: Case) -> None:
        if time.time() > options.compile_deadline:
            raise TimeoutError("not compiled within --compile-seconds")
        _bind(peer, case, options.backward)[2]()
        torch.cuda.synchronize()

    start = _attempt(lambda: PEERS[peer].before_compiling(cases, options.backward))
    failures = {}
    for case in sorted(cases, key=lambda case: case.forward_flops > _LARGE_CASE_FLOPS):
        with large if case.forward_flops > _LARGE_CASE_FLOPS else contextlib.nullcontext():
            failures[case] = start or _attempt(lambda: compile_case(case))  # noqa: B023
    _attempt(PEERS[peer].before_timing)
    pipe.send({})
    while case := pipe.recv():
        pipe.send(failures[case] or _attempt(lambda: _measure(peer, case, options)))


class _Worker:
    def __init__(
        self, peer: str, cases: list[Case], options: argparse.Namespace, large: Any
    ) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(peer, cases, options, theirs, large))
        self._process.start()
        theirs.close()
        self._failure: Row = {}

    def receive(self, seconds: float) -> Row:
        with contextlib.suppress(EOFError, OSError):
            if self._pipe.poll(max(0, seconds)):
                return self._pipe.recv()
        self._process.join(0.5)
        code = self._process.exitcode
        self._failure = {"failure": "timed out" if code is None else f"exit status {code}"}
        self._process.kill()
        return self._failure

    def measure(self, case: Case) -> Row:
        with contextlib.suppress(OSError):
            self._pipe.send(case)
        return self._failure or self.receive(_CASE_SECONDS)

    def finish(self) -> None:
        with contextlib.suppress(OSError):
            self._pipe.send(None)

    def kill_after(self, deadline: float) -> None:
        self._process.join(max(0, deadline - time.time()))
        self._process.kill()


def _print_table(title: str, rows: list[Row], cell: Callable[[Row], str]) -> None:
    peers = list(dict.fromkeys(row["peer"] for row in rows if "failure" not in row))
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    for row in rows:
        cells[row["case"]][row["peer"]] = "failed" if "failure" in row else cell(row)
    lines = [[title, *peers]]
    lines += [[case, *(found.get(peer, "-") for peer in peers)] for case, found in cells.items()]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    print()
    for name, *values in lines:
        print(name.ljust(first), *map(str.rjust, values, widths))


def _summarise(rows: list[Row]) -> None:
    """One line for each case: attnjit beside the fastest peer."""
    print("\nattnjit: TFLOP/s, error, extra MiB (bias + mask), speed over the best peer")
    timed = [row for row in rows if "failure" not in row]
    for ours in (row for row in timed if row["peer"] == "attnjit"):
        others = [r for r in timed if r["case"] == ours["case"] and "attnjit" not in r["peer"]]
        best = min(others, key=lambda row: row["ms"], default=None)
        print(
            f"{ours['case']:32} {ours['tflops']:6.1f} {max(ours['errors']):8.1e}"
            f" {ours['extra_bytes'] / 2**20:7.1f}"
            f" ({ours['bias_and_mask_bytes'] / 2**20:.1f})",
            f"{best['ms'] / ours['ms']:.2f}x {best['peer']}" if best else "",
        )


def report(rows: list[Row], backward: bool) -> None:
    failures = defaultdict(list)
    for row in rows:
        if "failure" in row:
            failures[row["peer"], " ".join(row["failure"].split())[:200]].append(row["case"])
    for (peer, cause), cases in failures.items():
        print(f"{peer} failed on {len(cases)} case(s), first {cases[0]}: {cause}")
    smallest = min((row["case"] for row in rows), key=lambda c: Case.parse(c).forward_flops)
    sample = [row for row in rows if row["case"] == smallest]
    _print_table("largest error", sample, lambda row: f"{max(row['errors']):.1e}")
    if backward:
        _print_table("peak MiB", rows, lambda row: f"{row['peak_bytes'] / 2**20:.0f}")
    _print_table("ms", rows, lambda row: f"{row['ms']:.4g}")
    _summarise(rows)


def _parse(description: str, suites: dict[str, list[str]], peers: list[str]) -> argparse.Namespace:
    def cases_of(text: str) -> list[Case]:
        return [Case.parse(word) for word in suites.get(text, [text])]

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "cases",
        nargs="*",
        type=cases_of,
        default=[cases_of(suite) for suite in suites],
        help=f"suites ({', '.join(suites)}; default: all) or cases such as diffusion:590:fp32",
    )
    parser.add_argument("--peers", default=",".join(peers), help="default: %(default)s")
    parser.add_argument("--json", type=Path, help="write every figure to this file")
    parser.add_argument("--seconds", type=float, default=0.1, help="to time each case and peer")
    parser.add_argument("--compile-seconds", type=float, default=90, help="for all the compiles")
    parser.add_argument("--pause", action="store_true", help="wait for a line on stdin to time")
    options = parser.parse_args()
    options.cases = list(dict.fromkeys(case for cases in options.cases for case in cases))
    options.peers = options.peers.split(",")
    if unknown := set(options.peers) - set(PEERS):
        parser.error(f"unknown peers {sorted(unknown)}; there are {', '.join(PEERS)}")
    if not torch.cuda.is_available():
        parser.error("this benchmark needs a GPU")
    return options


def main(description: str, suites: dict[str, list[str]], peers: list[str], backward: bool) -> int:
    """Returns the exit status, which is 1 if attnjit itself failed."""
    options = _parse(description, suites, peers)
    options.backward = backward
    began = time.time()
    options.compile_deadline = began + options.compile_seconds

    groups: dict[tuple[str, Hashable], list[Case]] = defaultdict(list)
    for peer in options.peers:
        wanted = (case for case in options.cases if peer == "attnjit" or not case.alone)
        for index, case in enumerate(filter(PEERS[peer].takes, wanted)):
            groups[peer, PEERS[peer].process(index, case)].append(case)
    large = multiprocessing.get_context("spawn").Semaphore(2)
    workers = {key: _Worker(key[0], cases, options, large) for key, cases in groups.items()}
    rows: list[Row] = []
    try:
        document = {
            "device": torch.cuda.get_device_name(),
            "torch": torch.__version__,
            "backward": backward,
            "results": rows,
        }
        for worker in workers.values():
            worker.receive(options.compile_deadline + _GRACE_SECONDS - time.time())
        print(f"{document['device']}: compiled in {time.time() - began:.0f} s", file=sys.stderr)
        if options.pause:
            sys.stdin.readline()
        for case in options.cases:
            for key, worker in workers.items():
                if case in groups[key]:
                    rows.append({"case": str(case), "peer": key[0], **worker.measure(case)})
            if options.json:
                options.json.write_text(json.dumps(document, indent=1) + "\n")
    finally:
        for worker in workers.values():
            worker.finish()
        deadline = time.time() + 3
        for worker in workers.values():
            worker.kill_after(deadline)
    if rows:
        report(rows, backward)
    return int(any("failure" in row for row in rows if row["peer"] == "attnjit"))
