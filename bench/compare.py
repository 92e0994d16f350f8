"""Runs cases on peers and reports the results; the scripts that call it choose the cases.

Each peer lives in processes of its own, so one that crashes or hangs takes no other with it. All
compile at once. Then they are timed one at a time, each case on every peer before the next case.
"""

import argparse
import contextlib
import dataclasses
import itertools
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
from accuracy import relative_errors, within_bounds
from cases import WORDS, Case, Inputs, make_inputs
from peers import PEERS, runs
from report import Row, report

DEVICE = "cuda"
_LARGE_CASE_FLOPS = 2e12  # such cases take gigabytes, so few compile at once
_GRACE_SECONDS = 20
_CASE_SECONDS = 20
_OWN_COMPILE_SECONDS = 300  # --compile-seconds binds only the peers


def _bind(peer: str, case: Case) -> tuple[Inputs, Tensor | None, Callable[[], list[Any]]]:
    """The inputs, any output gradient, and a function that returns out and any gradients."""
    torch.backends.cuda.matmul.allow_tf32 = case.dtype == "tf32"
    x = make_inputs(case, DEVICE)
    leaves = [t.requires_grad_(case.backward) for t in (x.q, x.k, x.v, x.bias) if t is not None]
    forward = PEERS[peer].bind(x)
    if not case.backward:
        return x, None, lambda: [forward()]
    grad_out = torch.randn_like(x.q)

    def both() -> list[Any]:
        out = forward()
        seed = list(grad_out) if isinstance(out, list) else grad_out
        return [out, *torch.autograd.grad(out, leaves, seed)]

    return x, grad_out, both


def _measure(peer: str, case: Case, options: argparse.Namespace) -> Row:
    x, grad_out, run = _bind(peer, case)
    results = [torch.stack(r) if isinstance(r, list) else r for r in run()]
    errors = relative_errors(x, results, grad_out, with_padding="attnjit" in peer)
    result_bytes = sum(result.nbytes for result in results)
    del results
    if case.pace:
        measured = timing.sustain(run, options.sustained_seconds)
    else:
        measured = timing.measure(run, options.seconds)
    flops = case.forward_flops * (3.5 if case.backward else 1)
    return {
        **dataclasses.asdict(measured),
        "tflops": flops / measured.ms / 1e9,
        "extra_bytes": measured.peak_bytes - result_bytes,
        "bias_and_mask_bytes": sum(t.nbytes for t in (x.bias, x.mask) if t is not None),
        "errors": errors,
        "accurate": within_bounds(case, errors),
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
        if peer != "attnjit" and time.time() > options.compile_deadline:
            raise TimeoutError("not compiled within --compile-seconds")
        _bind(peer, case)[2]()
        torch.cuda.synchronize()

    start = _attempt(lambda: PEERS[peer].before_compiling(cases))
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

    def measure(self, case: Case, seconds: float) -> Row:
        with contextlib.suppress(OSError):
            self._pipe.send(case)
        return self._failure or self.receive(seconds)

    def finish(self) -> None:
        with contextlib.suppress(OSError):
            self._pipe.send(None)

    def kill_after(self, deadline: float) -> None:
        self._process.join(max(0, deadline - time.time()))
        self._process.kill()


def _parse(
    description: str, suites: dict[str, list[str]], peers: list[str], implied: dict[str, str]
) -> argparse.Namespace:
    def cases_of(text: str) -> list[Case]:
        cases = map(Case.parse, suites.get(text, [text]))
        return [dataclasses.replace(case, **implied) for case in cases]  # type: ignore[arg-type]

    words = "; ".join(", ".join(group) for group in WORDS.values())
    parser = argparse.ArgumentParser(description=description, epilog=f"A case's words: {words}.")
    parser.add_argument(
        "cases",
        nargs="*",
        type=cases_of,
        default=[cases_of(suite) for suite in suites],
        help=f"suites ({', '.join(suites)}; default: all) or cases such as diffusion:590:fp32",
    )
    parser.add_argument("--peers", default=",".join(peers), help="default: %(default)s")
    parser.add_argument("--tokens", type=int, action="append", help="keep the cases of this length")
    parser.add_argument("--json", type=Path, help="write every figure to this file")
    parser.add_argument("--seconds", type=float, default=0.1, help="to time each case and peer")
    parser.add_argument("--sustained-seconds", type=float, default=1.5, help="in a sustained case")
    parser.add_argument("--compile-seconds", type=float, default=90, help="for the peers' compiles")
    parser.add_argument("--pause", action="store_true", help="wait for a line on stdin to time")
    options = parser.parse_args()
    named: dict[str, Case] = {}
    for case in itertools.chain(*options.cases):
        if case.tokens in (options.tokens or [case.tokens]):
            named.setdefault(str(case), case)
    if not named:
        parser.error("no case has the length that --tokens gives")
    # Sustained cases go last, so that they heat the card for no other.
    options.cases = sorted(named.values(), key=lambda case: case.pace)
    options.peers = options.peers.split(",")
    if unknown := set(options.peers) - set(PEERS):
        parser.error(f"unknown peers {sorted(unknown)}; there are {', '.join(PEERS)}")
    if not torch.cuda.is_available():
        parser.error("this benchmark needs a GPU")
    return options


def main(description: str, suites: dict[str, list[str]], peers: list[str], **implied: str) -> int:
    """Returns 1 if attnjit itself failed or was wrong. `implied` sets fields of every case."""
    options = _parse(description, suites, peers, implied)
    began = time.time()
    options.compile_deadline = began + options.compile_seconds

    groups: dict[tuple[str, Hashable], list[Case]] = defaultdict(list)
    for peer in options.peers:
        for index, case in enumerate(case for case in options.cases if runs(peer, case)):
            groups[peer, PEERS[peer].process(index, case)].append(case)
    large = multiprocessing.get_context("spawn").Semaphore(2)
    workers = {key: _Worker(key[0], cases, options, large) for key, cases in groups.items()}
    rows: list[Row] = []
    try:
        document = {
            "device": torch.cuda.get_device_name(),
            "torch": torch.__version__,
            "backward": all(case.backward for case in options.cases),
            "results": rows,
        }
        for (peer, _), worker in workers.items():
            left = options.compile_deadline + _GRACE_SECONDS - time.time()
            worker.receive(max(left, _OWN_COMPILE_SECONDS) if peer == "attnjit" else left)
        print(f"{document['device']}: compiled in {time.time() - began:.0f} s", file=sys.stderr)
        if options.pause:
            sys.stdin.readline()
        limit = _CASE_SECONDS + max(options.seconds, options.sustained_seconds)
        for case in options.cases:
            for key, worker in workers.items():
                if case in groups[key]:
                    row = {"case": str(case), "peer": key[0], "all_peers": not case.peers}
                    rows.append(row | worker.measure(case, limit))
            if options.json:
                options.json.write_text(json.dumps(document, indent=1) + "\n")
    finally:
        for worker in workers.values():
            worker.finish()
        deadline = time.time() + 3
        for worker in workers.values():
            worker.kill_after(deadline)
    if rows:
        report(rows)
    return int(any(not row.get("accurate") for row in rows if row["peer"] == "attnjit"))
