"""Take the place of a loader's ``collate_fn`` and ``worker_init_fn`` in a comparison, and record each batch."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.proof import causes
from ipython_pickleviz.proof.contents import Contents
from ipython_pickleviz.proof.put_back import Noted
from ipython_pickleviz.proof.sides import Failure, Terms
from ipython_pickleviz.proof.state import State
from ipython_pickleviz.proof.workers import Workplace, process_names
from ipython_pickleviz.recording import randomness
from ipython_pickleviz.recording.reach import Reach
from ipython_pickleviz.recording.snapshots import snapshot
from ipython_pickleviz.report.observations import Route
from ipython_pickleviz.trial.guards import guard

WORKER_MODULE = "torch.utils.data._utils.worker"


class WorkerInfo:
    """What ``get_worker_info()`` gives. It notes whether the user's code asks which worker it runs in."""

    def __init__(self, fields: Mapping[str, object]) -> None:
        self._fields, self._asked = fields, set[str]()

    def __getattr__(self, name: str) -> object:
        if name.startswith("_") or name not in self._fields:
            raise AttributeError(name)
        self._asked.add(name)
        return self._fields[name]


@dataclass
class Started:
    """One worker, as it has started."""

    info: Mapping[str, object]
    state: State | None
    before_init: randomness.Draws
    after_init: randomness.Draws = field(default_factory=dict)
    init_changes_objects: bool = False


@dataclass
class Batch:
    """One batch, and what the worker's copy was like once it was made."""

    worker: int
    draws: randomness.Draws
    """The random states with which it began."""
    items: list[State]
    process_names: tuple[str, ...] = field(default_factory=process_names)
    pickled: bytes = b""
    failure: Failure | None = None
    cursors: list[Route] = field(default_factory=list)
    altered: list[str] | None = None
    knows_its_worker: bool = False
    settings: Mapping[str, str] = field(default_factory=causes.settings)


def started_file(place: Workplace, worker: int) -> Path:
    return Path(place.folder, f"{worker}.started")


def states_of(data: Any, terms: Terms, *, is_batched: bool) -> list[State]:
    """The items of a batch, before ``collate_fn`` may change them."""
    items = data if is_batched and type(data) is list else [data]
    return [State({"": item}, terms.unsent, process_names=process_names()) for item in items]


@dataclass
class BatchWorker:
    collate_fn: Callable[[Any], Any]
    worker_init_fn: Callable[[int], None] | None
    place: Workplace
    terms: Terms
    is_batched: bool
    watches_contents: bool
    last_batch: int
    """How many batches each worker is asked for."""

    def start(self, number: int) -> None:
        self.place.enter()
        module = vars(sys.modules[WORKER_MODULE])
        real = module["_worker_info"]
        fields = {**reflect.instance_dict(real), **dict(reflect.slots(real))}
        self._info = module["_worker_info"] = WorkerInfo(fields)
        self._number, self._count = number, 0
        self._roots = {"dataset": real.dataset, "collate_fn": self.collate_fn}
        plain = {name: value for name, value in fields.items() if reflect.is_scalar(value)}
        has_init = self.worker_init_fn is not None
        state = None if number else State(self._roots, self.terms.unsent, before_init=has_init)
        started = Started(plain, state, randomness.draws_of(self._roots))
        self._note_errors()
        try:
            if self.worker_init_fn is not None:
                before = snapshot(self._roots)
                self.worker_init_fn(number)
                changed = (it for route, it in snapshot(self._roots).items() if it != before.get(route))
                started.init_changes_objects = any(it.kind != "generator" for it in changed)
        finally:
            self._draws = started.after_init = randomness.draws_of(self._roots)
            started_file(self.place, number).write_bytes(pickle.dumps(started))
        reach = Reach(self._roots)
        self._noted, self._contents = Noted(reach), Contents(reach) if self.watches_contents else None
        guard.clear_refusal()

    def _note_errors(self) -> None:
        """torch sends only the text of an error, and not whether a guard has caused it."""
        wrapper = sys.modules["torch._utils"].ExceptionWrapper
        wrap = wrapper.__init__

        def on_error(*args: Any, **kwargs: Any) -> None:
            if (error := sys.exc_info()[1]) is not None and self.place.failure() is None:
                self.place.note(Failure.of(error, "raised"))
            wrap(*args, **kwargs)

        wrapper.__init__ = on_error

    def __call__(self, data: object) -> bytes:
        batch = Batch(self._number, self._draws, states_of(data, self.terms, is_batched=self.is_batched))
        collated = self.collate_fn(data)
        self._draws, self._count = randomness.draws_of(self._roots), self._count + 1
        batch.cursors, batch.knows_its_worker = self._noted.cursors(), bool(self._info._asked - {"num_workers"})
        if self._contents is not None and self._count >= self.last_batch:
            batch.altered = self._contents.altered()
        if refusal := guard.take_refusal():
            batch.failure = Failure("refused", refusal)
        try:
            batch.pickled = bytes(ForkingPickler.dumps(collated))
        except Exception as error:
            batch.failure = Failure.of(error, "unsent")
        return pickle.dumps(batch)
