"""What attnjit did for a job, in a form that adds up over processes, and its wording."""

import dataclasses
from typing import Any

from attnjit import _ledger, _runtime


@dataclasses.dataclass
class Tally:
    calls: int = 0
    generic_launches: int = 0
    compiles: int = 0
    seconds_waited: float = 0.0
    replaced: list[str] = dataclasses.field(default_factory=list)
    kept: dict[str, str] = dataclasses.field(default_factory=dict)
    checks: list[str] = dataclasses.field(default_factory=list)  # a line for each
    check_failed: bool = False

    @classmethod
    def of_this_process(cls) -> "Tally":
        ledger: dict[str, Any] = dict(_ledger.snapshot())
        counters = _runtime.all_counters()
        return cls(
            **{name: sum(getattr(each, name) for each in counters) for name in _SUMS},
            replaced=list(ledger["replaced"]),
            kept=dict(ledger["kept"]),
            checks=[_check_line(check) for check in ledger["checks"]],
            check_failed=not all(map(_passed, ledger["checks"])),
        )

    def add(self, now: "Tally", before: "Tally") -> None:
        """Takes in what one process has done since it last reported."""
        for name in _SUMS:
            setattr(self, name, getattr(self, name) + getattr(now, name) - getattr(before, name))
        self.replaced = list(dict.fromkeys(self.replaced + now.replaced))
        self.checks = list(dict.fromkeys(self.checks + now.checks))
        self.kept |= now.kept
        self.check_failed |= now.check_failed

    def summary(self) -> str:
        parts = [f"replaced {', '.join(self.replaced) or 'no layer'}"]
        for reason in dict.fromkeys(self.kept.values()):
            layers = [layer for layer, own in self.kept.items() if own == reason]
            parts.append(f"kept {', '.join(layers)} ({' '.join(reason.split())})")
        parts.append(
            f"{_count(self.calls, 'call')}, {self.generic_launches} on generic kernels,"
            f" {_count(self.compiles, 'compile')}, {self.seconds_waited:.1f} s waited"
        )
        return f"attnjit: {'; '.join(parts)}"


_SUMS = ("calls", "generic_launches", "compiles", "seconds_waited")


def _count(number: int, thing: str) -> str:
    return f"{number} {thing}{'' if number == 1 else 's'}"


def _passed(check: dict[str, Any]) -> bool:
    return bool(check["error"] <= check["bound"])  # a NaN does not


def _check_line(check: dict[str, Any]) -> str:
    return (
        f"attnjit: {'ok' if _passed(check) else 'FAILED'} {check['layer']}:"
        f" error {check['error']:.1e}, bound {check['bound']:.1e};"
        f" {check['seconds'] * 1e3:.2f} ms, the model's own {check['stock_seconds'] * 1e3:.2f} ms"
    )
