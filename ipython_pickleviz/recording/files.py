"""The files in which the workers of one loader keep their record, and the entries of a worker's log."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ipython_pickleviz.recording.record import SentBatch, Snapshot, WorkerStop
from ipython_pickleviz.report.observations import Frame, Route


class Files(NamedTuple):
    """Of one worker."""

    folder: Path
    worker: int

    @property
    def slot(self) -> Path:
        return self.folder / f"{self.worker}.slot"

    @property
    def log(self) -> Path:
        return self.folder / f"{self.worker}.log"

    @property
    def dump(self) -> Path:
        return self.folder / f"{self.worker}.stack"


def questions_file(folder: Path) -> Path:
    """The main process adds a byte to it whenever it wants every worker to write an ``Answer``."""
    return folder / "questions"


class EpochBegan(NamedTuple):
    epoch: int
    seed: int
    state: Snapshot


class BatchSent(NamedTuple):
    epoch: int
    batch: SentBatch
    state: Snapshot | None
    """After the first batch only."""


class EpochEnded(NamedTuple):
    """A later one for the same epoch replaces it."""

    epoch: int
    batches: int
    exhausted: bool
    state: Snapshot


class Raised(NamedTuple):
    epoch: int
    stop: WorkerStop


class NotSent(NamedTuple):
    """The queue's own thread has failed on a batch, which therefore never arrives."""

    error: str


class Answer(NamedTuple):
    question: int
    stack: tuple[Frame, ...]
    held_locks: tuple[Route, ...]


class Fault(NamedTuple):
    """Recording has failed, and has been given up."""

    error: str


Entry = EpochBegan | BatchSent | EpochEnded | Raised | NotSent | Answer | Fault


def read_log(files: Files) -> Iterator[Entry]:
    """A killed worker may have left its last entry unfinished, or no file at all."""
    with suppress(FileNotFoundError, EOFError, pickle.UnpicklingError), open(files.log, "rb") as log:
        while True:
            yield pickle.load(log)
