"""Lets OpenFold3's next job begin while the last one's largest files are written.

Nearly all of its writing is each sample's matrices of confidence, as indented JSON. A thread would
take the interpreter from the one that launches kernels, so each file gets a process. If that does
not succeed, the file is written here, and a failure then counts against its query as in stock.
"""

import collections
import dataclasses
import functools
import json
import multiprocessing
import os
import sys
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import numpy as np
from openfold3.core.runners import writer as openfold3

_MOST_AT_ONCE = min(5, len(os.sched_getaffinity(0)))  # a job has five samples by default
_Writer = openfold3.OF3OutputWriter


def _write(path: Path, scores: dict[str, Any]) -> None:
    path.write_text(json.dumps(scores, indent=4, cls=openfold3.NumpyEncoder))


def _write_in_child(path: Path, scores: dict[str, Any]) -> None:
    try:
        _write(path, scores)
    except BaseException:  # the parent tries again, and reports
        sys.exit(1)


@dataclasses.dataclass
class _Batch:
    queries: list[str]
    succeeded: bool = False
    """Whether the writer's counts have it as a success."""


@dataclasses.dataclass
class _File:
    process: BaseProcess
    path: Path
    scores: dict[str, Any]
    batch: _Batch


class _Background:
    """The files under way. A command has one writer."""

    def __init__(self) -> None:
        self.batch = _Batch([])
        self._files: collections.deque[_File] = collections.deque()
        self._failed: list[tuple[_Batch, Exception]] = []

    def start(self, path: Path, scores: dict[str, Any]) -> None:
        self._wait(leaving=_MOST_AT_ONCE - 1)
        context = multiprocessing.get_context("forkserver")
        process = context.Process(target=_write_in_child, args=(path, scores))
        try:
            process.start()
        except Exception:  # such as a limit on processes
            _write(path, scores)
        else:
            self._files.append(_File(process, path, scores, self.batch))

    def _wait(self, leaving: int) -> None:
        while len(self._files) > leaving:
            file = self._files.popleft()
            file.process.join()
            if file.process.exitcode != 0:
                try:
                    _write(file.path, file.scores)
                except Exception as error:
                    self._failed.append((file.batch, error))

    def finish(self, writer: Any) -> None:
        """Waits for every file, and corrects the writer's counts."""
        self._wait(leaving=0)
        while self._failed:
            batch, error = self._failed.pop(0)
            if batch.succeeded:
                batch.succeeded = False
                writer.success_count -= 1
                writer.failed_count += 1
                writer.failed_queries.extend(batch.queries)
            message = f"Failed to write predictions for query_id(s) {', '.join(batch.queries)}"
            openfold3.logger.error(f"{message}: {error}", exc_info=error)


def write_in_background() -> None:
    methods = (
        _Writer.write_confidence_scores,
        _Writer.on_predict_batch_end,
        _Writer.on_predict_end,
    )
    if any(getattr(method, "__globals__", None) is not vars(openfold3) for method in methods):
        return
    own_scores, own_batch_end, own_end = methods
    own_exception = _Writer.on_exception
    background = _Background()

    @functools.wraps(own_scores)
    def write_confidence_scores(
        self: Any, confidence_scores: dict[str, Any], atom_array: Any, output_prefix: Path
    ) -> None:
        large = {name: confidence_scores.get(name) for name in ("plddt", "pde", "pae")}
        if not (
            type(self) is _Writer
            and self.write_full_confidence_scores is True
            and self.full_confidence_format == "json"
            and all(isinstance(scores, np.ndarray) for scores in large.values())
        ):
            return own_scores(self, confidence_scores, atom_array, output_prefix)
        self.write_full_confidence_scores = False
        try:
            own_scores(self, confidence_scores, atom_array, output_prefix)
        finally:
            self.write_full_confidence_scores = True
        background.start(Path(f"{output_prefix}_confidences.json"), large)

    @functools.wraps(own_batch_end)
    def on_predict_batch_end(
        self: Any, trainer: Any, module: Any, outputs: Any, batch: Any, *more: Any, **named: Any
    ) -> None:
        background.finish(self)  # the batch before, which has had this one's time
        background.batch = _Batch(batch.get("query_id", []))
        successes = self.success_count
        own_batch_end(self, trainer, module, outputs, batch, *more, **named)
        background.batch.succeeded = self.success_count > successes

    @functools.wraps(own_end)
    def on_predict_end(self: Any, *arguments: Any) -> None:
        background.finish(self)
        own_end(self, *arguments)

    @functools.wraps(own_exception)
    def on_exception(self: Any, *arguments: Any) -> None:
        background.finish(self)
        own_exception(self, *arguments)

    for method in (write_confidence_scores, on_predict_batch_end, on_predict_end, on_exception):
        setattr(_Writer, method.__name__, method)
