"""What attnjit did for a job, in a form that adds up over processes, and its wording."""

import dataclasses
import math
import platform
from typing import Any

from attnjit import _ledger, _runtime

Row = dict[str, Any]

_COUNTERS = ("calls", "generic_launches", "compiles", "seconds_waited")


@dataclasses.dataclass
class Tally:
    """Its fields are those of the ledger and of the runtime's counters, as JSON holds them."""

    calls: int = 0
    generic_launches: int = 0
    compiles: int = 0
    seconds_waited: float = 0.0
    start_up_seconds: float = 0.0
    network_seconds: float = 0.0
    replaced: dict[str, int] = dataclasses.field(default_factory=dict)
    kept: dict[str, dict[str, int]] = dataclasses.field(default_factory=dict)
    checks: list[Row] = dataclasses.field(default_factory=list)
    races: list[Row] = dataclasses.field(default_factory=list)
    versions: dict[str, str] = dataclasses.field(default_factory=dict)
    gpus: list[str] = dataclasses.field(default_factory=list)
    strict_failure: str = ""

    @classmethod
    def of_this_process(cls) -> "Tally":
        entries, counters = _ledger.entries, _runtime.all_counters()
        return cls(
            **{name: sum(getattr(each, name) for each in counters) for name in _COUNTERS},
            start_up_seconds=entries.start_up_seconds,
            network_seconds=entries.network_seconds,
            replaced=dict(entries.replaced),
            kept={part: dict(reasons) for part, reasons in entries.kept.items()},
            checks=[_row(check) for check in entries.checks],
            races=[_row(race) for race in entries.races],
            versions={"python": platform.python_version(), **entries.versions},
            gpus=list(entries.gpus),
            strict_failure=entries.strict_failure,
        )

    def add(self, now: "Tally", before: "Tally") -> None:
        """Takes in what one process has done since it last reported."""
        for name in (*_COUNTERS, "network_seconds"):
            setattr(self, name, getattr(self, name) + getattr(now, name) - getattr(before, name))
        self.start_up_seconds = self.start_up_seconds or now.start_up_seconds
        _add_counts(self.replaced, now.replaced, before.replaced)
        for part, reasons in now.kept.items():
            _add_counts(self.kept.setdefault(part, {}), reasons, before.kept.get(part, {}))
        self.checks += now.checks[len(before.checks) :]
        self.races += now.races[len(before.races) :]
        self.versions |= now.versions
        self.gpus = list(dict.fromkeys(self.gpus + now.gpus))
        self.strict_failure = self.strict_failure or now.strict_failure

    @property
    def layer_calls(self) -> int:
        """Those that reached a patched layer, whoever then served them."""
        kept = sum(sum(reasons.values()) for reasons in self.kept.values())
        return sum(self.replaced.values()) + kept

    @property
    def check_failed(self) -> bool:
        return not all(map(_passed, self.checks))

    def check_lines(self) -> list[str]:
        return [_check_line(check) for check in self.checks]

    def summary(self) -> str:
        replaced = (f"{part} in {_count(n, 'call')}" for part, n in self.replaced.items())
        sections = [f"replaced {', '.join(replaced) or 'no layer'}", *self._kept_sections()]
        sections.append(
            f"{_count(self.calls, 'call')}, {self.generic_launches} on generic kernels,"
            f" {_count(self.compiles, 'compile')}, {self.seconds_waited:.1f} s waited"
        )
        if self.start_up_seconds:
            sections.append(
                f"start-up {self.start_up_seconds:.1f} s, network {self.network_seconds:.1f} s"
            )
        return f"attnjit: {'; '.join(sections)}"

    def _kept_sections(self) -> list[str]:
        """Each part stands once, under the reason that kept most of its calls."""
        by_reason: dict[str, list[str]] = {}
        for part, reasons in self.kept.items():
            reason = " ".join(max(reasons, key=reasons.__getitem__).split())
            if len(reasons) > 1:
                reason += f", and {_count(len(reasons) - 1, 'other reason')}"
            if calls := sum(reasons.values()):
                part += f" in {_count(calls, 'call')}"
            elif part in self.replaced:
                part += " in uncounted calls"
            by_reason.setdefault(reason, []).append(part)
        return [f"kept {', '.join(parts)} ({reason})" for reason, parts in by_reason.items()]

    def report(self) -> Row:
        """What `attnjit run --report` writes."""
        timed = (row["part"] for row in (*self.checks, *self.races))
        parts = {
            part: {
                "replaced": self.replaced.get(part, 0),
                "kept": sum(self.kept.get(part, {}).values()),
                "reasons": self.kept.get(part, {}),
                "checks": _rows_of(part, self.checks),
                "races": _rows_of(part, self.races),
            }
            for part in (*self.replaced, *self.kept, *timed)
        }
        names = "versions", "gpus", *_COUNTERS, "start_up_seconds", "network_seconds"
        return {name: getattr(self, name) for name in names} | {"parts": parts}


def _row(entry: _ledger.Check | _ledger.Race) -> Row:
    """JSON has no infinity and no NaN, so these become null."""
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in dataclasses.asdict(entry).items()
    }


def _rows_of(part: str, rows: list[Row]) -> list[Row]:
    return [{k: v for k, v in row.items() if k != "part"} for row in rows if row["part"] == part]


def _add_counts(total: dict[str, int], now: dict[str, int], before: dict[str, int]) -> None:
    for name, count in now.items():
        total[name] = total.get(name, 0) + count - before.get(name, 0)


def _count(number: int, thing: str) -> str:
    return f"{number} {thing}{'' if number == 1 else 's'}"


def _passed(check: Row) -> bool:
    return None not in (check["error"], check["bound"]) and check["error"] <= check["bound"]


def _check_line(check: Row) -> str:
    error, bound = (math.nan if check[name] is None else check[name] for name in ("error", "bound"))
    return (
        f"attnjit: {'ok' if _passed(check) else 'FAILED'} {check['part']} {check['call']}:"
        f" error {error:.1e}, bound {bound:.1e};"
        f" {check['seconds'] * 1e3:.2f} ms, the model's own {check['stock_seconds'] * 1e3:.2f} ms"
    )
