"""Prints the results of a comparison: one row for each case and peer."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from cases import Case

Row = dict[str, Any]


def _print_table(title: str, rows: list[Row], cell: Callable[[Row], str]) -> None:
    if not rows:
        return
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


def _largest_error(row: Row) -> str:
    return "nan" if any(map(math.isnan, row["errors"])) else f"{max(row['errors']):.1e}"


def _milliseconds(row: Row) -> str:
    return f"{row['ms']:.4g}" + ("" if row["accurate"] else "*")


def _summarise(timed: list[Row]) -> None:
    """One line for each case: attnjit beside its time on plain inputs, and the fastest peer."""
    print("\nattnjit: TFLOP/s, error, extra MiB (bias + mask), time over the plain bf16 case's,")
    print("speed over the best peer, and that peer's error")
    ours = {row["case"]: row for row in timed if row["peer"] == "attnjit"}
    for name, row in ours.items():
        case = Case.parse(name)
        plain = ours.get(str(Case(case.call, case.tokens, passes=case.passes)))
        others = [r for r in timed if r["case"] == name and "attnjit" not in r["peer"]]
        best = min(others, key=lambda other: other["ms"], default=None)
        print(
            f"{name:32} {row['tflops']:6.1f} {_largest_error(row):>8}"
            f" {row['extra_bytes'] / 2**20:7.1f} ({row['bias_and_mask_bytes'] / 2**20:4.1f})",
            f"{row['ms'] / plain['ms']:5.3f}" if plain else "    -",
            f"{best['ms'] / row['ms']:.3f}x {best['peer']} {_largest_error(best)}" if best else "",
        )


def _print_sustained(timed: list[Row]) -> None:
    rates = {(row["case"], row["peer"]): f"{row['tflops']:.0f}" for row in timed}

    def both_rates(row: Row) -> str:
        paused = str(dataclasses.replace(Case.parse(row["case"]), pace=""))
        return f"{rates.get((paused, row['peer']), '-')}, {row['tflops']:.0f}"

    sustained = [row for row in timed if Case.parse(row["case"]).pace]
    _print_table("TFLOP/s paused, sustained", sustained, both_rates)


def report(rows: list[Row]) -> None:
    failures = defaultdict(list)
    for row in rows:
        if "failure" in row:
            failures[row["peer"], " ".join(row["failure"].split())[:200]].append(row["case"])
    for (peer, cause), cases in failures.items():
        print(f"{peer} failed on {len(cases)} case(s), first {cases[0]}: {cause}")
    timed = [row for row in rows if "failure" not in row]
    first = [row for row in timed if row["case"] == timed[0]["case"]]
    _print_table("largest error", first, _largest_error)
    backward = [row for row in rows if Case.parse(row["case"]).backward]
    _print_table("peak MiB", backward, lambda row: f"{row['peak_bytes'] / 2**20:.0f}")
    for all_peers in (True, False):
        _print_table("ms", [row for row in rows if row["all_peers"] == all_peers], _milliseconds)
    if not all(row["accurate"] for row in timed):
        print("* The error is above attnjit's bound.")
    _print_sustained(timed)
    _summarise(timed)
