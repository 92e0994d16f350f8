"""Reports for a process under ATTNJIT_PATCH=1: to `attnjit run`, or else on stderr at its exit.

tools/run/python.cpp reads the files that this leaves in the command's mailbox.
"""

import atexit
import contextlib
import dataclasses
import fcntl
import json
import multiprocessing.util
import os
import sys
import threading
import time
from pathlib import Path

from attnjit import _ledger, _runtime
from attnjit._locations import cache_variables, toolchain_variables
from attnjit._tally import Tally

_SECONDS_BETWEEN_POSTS = 0.5


def _mailbox() -> Path | None:
    """None without `attnjit run`, after it, and on another node than its own."""
    folder = os.environ.get("_ATTNJIT_MAILBOX", "")
    return Path(folder) if os.access(folder, os.W_OK) else None


def _publish(path: Path, content: bytes) -> None:
    draft = path.with_suffix(".draft")
    draft.write_bytes(content)
    draft.replace(path)


def _add_to_report(mailbox: Path, now: Tally, before: Tally) -> None:
    path = mailbox / "report.json"
    with open(mailbox / "lock", "w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)  # unlike flock's, a forked child does not hold it too
        total = Tally(**json.loads(path.read_bytes())["tally"]) if path.exists() else Tally()
        total.add(now, before)
        fields = {
            "tally": dataclasses.asdict(total),
            "summary": total.summary(),
            "calls": total.calls,
            "layer_calls": total.layer_calls,
            "checks": total.check_lines(),
            "check_failed": total.check_failed,
            "strict_failure": total.strict_failure,
            "report": total.report(),
        }
        _publish(path, json.dumps(fields, ensure_ascii=False).encode(errors="replace"))


class _Reporter:
    """One process's."""

    def __init__(self) -> None:
        self.has_model = False
        self._posted: Tally | None = None
        self._lock = threading.Lock()
        self._posting = self._finished = False

    def keep_posting(self) -> None:
        """Leaves a report even if the process is killed."""
        if not self._posting and _mailbox():
            self._posting = True
            with contextlib.suppress(RuntimeError):  # no thread is left
                threading.Thread(target=self._post_often, name="attnjit", daemon=True).start()

    def _post_often(self) -> None:
        while not self._finished:
            time.sleep(_SECONDS_BETWEEN_POSTS)
            self.post_now()

    def post_now(self) -> None:
        # The ledger may change while it is read.
        with self._lock, contextlib.suppress(RuntimeError):
            if not self._finished:
                self._post(Tally.of_this_process())

    def _post(self, now: Tally) -> bool:
        """Returns whether `attnjit run` has all that there is to say."""
        if not (mailbox := _mailbox()):
            return False
        if now != self._posted and (self.has_model or now.calls or now.kept):
            try:
                _add_to_report(mailbox, now, self._posted or Tally())
            except (OSError, ValueError):
                with contextlib.suppress(OSError):
                    (mailbox / "intact").unlink()  # which needs no space on the disk
                return False
            self._posted = now
        return True

    def finish(self) -> None:
        with self._lock:
            if self._finished:
                return
            self._finished = True
            now = Tally.of_this_process()
            # A data loader's workers have the model too, and make no call.
            is_first = not multiprocessing.parent_process()
            has_news = now.calls or now.layer_calls or (now.kept and is_first)
            if not self._post(now) and has_news and sys.stderr:
                print(*now.check_lines(), now.summary(), sep="\n", file=sys.stderr, flush=True)


_reporter = _Reporter()


def _finish() -> None:
    _reporter.finish()


def _start_afresh() -> None:
    global _reporter
    _reporter = _Reporter()


def _finish_with_multiprocessing(_: object = None) -> None:
    """Its forked children skip atexit."""
    multiprocessing.util.Finalize(None, _finish, exitpriority=-1000)


def begin() -> None:
    """Has this process and its forks report."""
    atexit.register(_finish)
    os.register_at_fork(after_in_child=_start_afresh)
    multiprocessing.util.register_after_fork(_finish, _finish_with_multiprocessing)
    if multiprocessing.parent_process():
        _finish_with_multiprocessing()
    _runtime.on_configure.append(lambda: _reporter.keep_posting())
    if _mailbox():
        _ledger.on_news.append(lambda: _reporter.post_now())


def announce(model: str) -> None:
    """Tells `attnjit run` what to prewarm, with which toolchain, and into which cache."""
    _reporter.has_model = True
    if mailbox := _mailbox():
        with contextlib.suppress(OSError):
            places = toolchain_variables() | cache_variables()
            variables = [part for pair in places.items() for part in pair]
            fields = [model, os.getcwd(), *variables, "", *sys.argv[1:]]
            content = b"".join(os.fsencode(field) + b"\0" for field in fields)
            _publish(mailbox / f"{model}-{os.getpid()}.notice", content)
