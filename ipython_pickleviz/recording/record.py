"""The record of one loader's real run, as plain data. Each rule about running workers is a question put to it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations
from typing import Literal, NamedTuple

from ipython_pickleviz.recording.slot import Key
from ipython_pickleviz.report.observations import GeneratorKind, OddItem, Route, Whereabouts

RECORDED_EPOCHS = 3
"""After so many epochs of a loader, its workers only keep their position."""
GLOBAL_GENERATORS: tuple[Literal["random", "numpy.random", "torch"], ...] = ("numpy.random", "random", "torch")
"""Each stands in a snapshot under a route of its own name."""

Digests = Mapping[str, float | str | None]
"""For each field of an item: a number as it is, else a digest of its value; ``None`` if that cannot be read."""


class State(NamedTuple):
    """What one object of a worker's copy, or of the main process, was like at one moment."""

    kind: Literal["none", "value", "container", "handles", "iterator", "generator", "lock", "cache", "other"]
    digest: int = 0
    length: int = 0
    identity: int = 0
    """For a generator, its ``id()``, which tells a new generator from one that has advanced."""
    generator: GeneratorKind | None = None


Snapshot = Mapping[Route, State]


class SentBatch(NamedTuple):
    size: int
    keys: tuple[Key, ...]
    """Its first indices; none for a stream."""
    items: tuple[Digests, ...]
    """Its first items."""


@dataclass
class WorkerEpoch:
    """What one worker did in one epoch."""

    worker: int
    epoch: int
    seed: int = 0
    """What torch has given it."""
    at_start: Snapshot = field(default_factory=dict)
    """After ``worker_init_fn``, and before anything is fetched."""
    after_first_batch: Snapshot = field(default_factory=dict)
    at_end: Snapshot = field(default_factory=dict)
    sent: list[SentBatch] = field(default_factory=list)
    """Its first batches."""
    batches: int = 0
    exhausted: bool = False
    """True if its stream has come to an end."""

    @property
    def items(self) -> list[Digests]:
        return [item for batch in self.sent for item in batch.items]

    @property
    def item_count(self) -> int | None:
        """How many items it sent, if all its batches were noted."""
        return sum(batch.size for batch in self.sent) if len(self.sent) == self.batches else None

    @property
    def first_keys(self) -> tuple[Key, ...]:
        return self.sent[0].keys if self.sent else ()

    def changes(self) -> list[Route]:
        """What fetching has changed in this worker's copy."""
        last = self.at_end or self.after_first_batch
        return [route for route, state in last.items() if state != self.at_start.get(route)]


@dataclass(frozen=True)
class FetchCode:
    """What the code that fetches and collates items does with names. It guides a question, and proves nothing."""

    mentions: frozenset[str] = frozenset()
    writes: frozenset[str] = frozenset()
    """The attributes and globals that the user's code assigns or fills."""
    collects: frozenset[str] = frozenset()
    """Those that it counts up or fills, and never reads. They can only be meant for the main process."""
    caches: frozenset[str] = frozenset()
    """Those in which it stores values by key, and which it reads."""
    counts: frozenset[str] = frozenset()
    """Those that it counts up or fills, whether or not it reads them."""
    streams: frozenset[Route] = frozenset()
    """The objects that have an ``__iter__`` of their own, as opposed to transforms."""
    may_be_endless: bool = True
    """Whether it has a ``while True``, or names something that repeats for ever."""


@dataclass(frozen=True)
class WorkerStop:
    """One worker, at the moment at which its loader failed or was late."""

    at: Whereabouts
    status: int | None = None
    """Its exit code, if it has died."""
    error: str = ""
    """What it has raised, or failed with as it sent a batch."""
    odd: OddItem | None = None
    batches: int = 0
    held_locks: tuple[Route, ...] = ()
    """The locks that were taken already when it started."""


@dataclass(frozen=True)
class Failure:
    """A loader has raised, or has not given a batch in time."""

    how: Literal["raised", "timeout", "interrupt", "late"]
    error: str = ""
    workers: tuple[WorkerStop, ...] = ()
    due: WorkerStop | None = None
    """The worker whose exception this is, or whose batch the loader waits for."""
    epoch: int = 0
    seconds: float = 0
    """How long the loader has waited for this batch."""
    batches: int | None = None
    """How many it had given in this epoch."""
    batch_bytes: int | None = None
    batches_in_flight: int | None = None
    file_limit: int | None = None
    shared_memory: tuple[int, int] | None = None
    """The total and the free bytes of ``/dev/shm``."""
    threads: tuple[tuple[Route, Literal["thread", "event loop"], str], ...] = ()
    """The objects that the loader reaches and that a thread of the main process serves, with that thread's name."""

    def mentions(self, *phrases: str) -> bool:
        """Whether the loader's error, or that of a worker, holds one of these."""
        texts = [self.error, *(worker.error for worker in self.workers)]
        return any(phrase in text for text in texts for phrase in phrases)


@dataclass
class Record:
    is_stream: bool
    is_forked: bool
    is_persistent: bool
    has_length: bool = False
    has_init_fn: bool = False
    source: Route = ("dataset",)
    """The user's dataset, which a library may have wrapped."""
    epochs: dict[tuple[int, int], WorkerEpoch] = field(default_factory=dict)
    """By epoch and worker."""
    code: FetchCode = FetchCode()
    changed_in_main: dict[Route, int] = field(default_factory=dict)
    """What the main process has changed since persistent workers started, and the first epoch after that."""
    failure: Failure | None = None

    def worker_pairs(self) -> Iterator[tuple[WorkerEpoch, WorkerEpoch]]:
        """Two workers in one epoch. Neighbours are enough, since all workers run the same code."""
        for (epoch, worker), one in sorted(self.epochs.items()):
            other = self.epochs.get((epoch, worker + 1))
            if other is not None and one.sent and other.sent:
                yield one, other

    def epoch_pairs(self) -> Iterator[tuple[WorkerEpoch, WorkerEpoch]]:
        """The first worker in two epochs, for each of which it was started anew."""
        runs = [run for _, run in sorted(self.epochs.items()) if run.worker == 0 and run.sent]
        return iter(()) if self.is_persistent else combinations(runs, 2)


def name_in(route: Route) -> str:
    """The last attribute or global on a route, as the code spells it."""
    names = (label.removeprefix(".").rpartition(" ")[2] for label in reversed(route) if not label.startswith("["))
    return next(names)
