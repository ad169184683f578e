"""Watch one iterator of a DataLoader: gather the record of its run, and report what the rules find in it."""

from __future__ import annotations

import math
import weakref
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ipython_pickleviz import real_time
from ipython_pickleviz.boundaries.adapters.starting import start_method
from ipython_pickleviz.boundaries.core.observing import with_observation, without_observations
from ipython_pickleviz.boundaries.core.watcher import Watcher, watchers
from ipython_pickleviz.boundaries.torch import failures, sent
from ipython_pickleviz.boundaries.torch.locating import locate
from ipython_pickleviz.boundaries.torch.sent import is_stream
from ipython_pickleviz.boundaries.torch.workers import WorkerRecords
from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.recording.reach import Reach
from ipython_pickleviz.recording.record import GLOBAL_GENERATORS, RECORDED_EPOCHS, Failure, Record, Snapshot
from ipython_pickleviz.recording.snapshots import snapshot
from ipython_pickleviz.recording.usage import fetch_code
from ipython_pickleviz.report.facts import Outcome, Trial
from ipython_pickleviz.report.observations import ItemRaised, Observation, Route, Stop, WorkerDied

WHAT = "what a DataLoader's workers do"
_ATTRIBUTE = "_picklecheck_watch"
_MAX_FAILURES = 5
"""A program that skips bad batches may meet thousands."""
_SECONDS_TO_FIRST_LOOK = 3.0
"""An epoch may last for hours, or for ever. Each further look at its workers comes four times as late."""


@dataclass
class _History:
    """All epochs of one dataset at one line of the program, which may build its loader anew for each."""

    record: Record
    epochs: int = 0
    failures: int = 0
    reported: set[Observation] = field(default_factory=set)
    provisional: set[Observation] = field(default_factory=set)
    """Those of them that were made in the middle of an epoch. The next look may withdraw them."""
    patience: int = 1
    """Each message on a late batch doubles the wait for the next one."""


def watch_of(iterator: Any) -> LoaderWatch:
    """It lives on the iterator, and so does not keep that or the user's objects alive."""
    if (watch := vars(iterator).get(_ATTRIBUTE)) is None:
        watch = vars(iterator)[_ATTRIBUTE] = LoaderWatch(iterator)
    return watch  # type: ignore[no-any-return]


class LoaderWatch:
    def __init__(self, iterator: Any) -> None:
        self.waiting_since: float | None = None
        self.next_look = math.inf
        self._seconds_to_look = _SECONDS_TO_FIRST_LOOK
        self._iterator = weakref.ref(iterator)
        self._loader: weakref.ref[Any] | None = None
        self._watcher: weakref.ref[Watcher] | None = None
        self._number = 0
        self._history: _History | None = None
        self._workers: WorkerRecords | None = None
        self._epoch = 0
        self._as_sent: Snapshot = {}
        """The main process's objects when persistent workers got their copies."""
        self._death_is_reported = False

    def begin(self, iterator: Any, loader: Any, watcher: Watcher, number: int | None = None) -> _History:
        """Join a check. Persistent workers may outlive the one under which they started, and join a later one."""
        if loader is not None:
            self._loader = weakref.ref(loader)
        if self._history is not None and self._watcher is not None and self._watcher() is watcher:
            return self._history
        loader = self._loader_of(iterator)
        if number is None:
            number = watcher.record(Trial(sent.describe(loader, watcher.scope())[0], Outcome()))
        self._watcher, self._number = weakref.ref(watcher), number
        self._history = _history_of(loader, watcher, number)
        if self._workers is not None:
            self._join(watcher)
        return self._history

    def _join(self, watcher: Watcher) -> None:
        watcher.on_finish[self], watcher.on_look[self] = self._finish, self.look
        if watcher.looks_early:
            self.next_look = real_time.monotonic() + self._seconds_to_look

    def _loader_of(self, iterator: Any) -> Any:
        loader = self._loader and self._loader()
        return sent.loader_from_iterator(iterator) if loader is None else loader

    def record_worker(self, iterator: Any, process: Any, watcher: Watcher) -> None:
        """Called for each worker as it is about to start."""
        if self._workers is None:
            history = self.begin(iterator, None, watcher)
            self._epoch, history.epochs = history.epochs, history.epochs + 1
            self._workers = WorkerRecords(self._epoch)
            self._join(watcher)
        self._workers.record_in(process)

    def on_reset(self, iterator: Any, loader: Any, watcher: Watcher) -> None:
        """Persistent workers are about to begin an epoch."""
        if self._workers is None:
            return
        history = self.begin(iterator, loader, watcher)
        state = snapshot(_roots(iterator))
        if not self._as_sent:
            self._as_sent = state
            return
        self._epoch += 1
        changed = history.record.changed_in_main
        new = {route: self._epoch for route in _changed(self._as_sent, state) if route not in changed}
        changed.update(new)
        if new or self._epoch <= RECORDED_EPOCHS:
            self._examine(iterator, watcher)

    @property
    def is_left_over(self) -> bool:
        """Whether its check has ended, and the program is not asking it for a batch either."""
        watcher = self._watcher and self._watcher()
        return self.waiting_since is None and all(watcher is not other for other in watchers)

    def before_shutdown(self, iterator: Any, watcher: Watcher) -> None:
        """torch may raise for a dead worker anywhere in the program, and not only in the loader."""
        if self._workers is None or self._death_is_reported:
            return
        if any(process.exitcode for process in getattr(iterator, "_workers", ())):
            workers = failures.workers_now(iterator, self._workers)
            failure = Failure("raised", workers=tuple(workers), epoch=self._epoch)
            self._examine(iterator, watcher, failures.with_limits(failure, iterator, self._workers))

    def after_shutdown(self, iterator: Any, watcher: Watcher) -> None:
        if self._workers is not None:
            try:
                if self._workers.first_epoch < RECORDED_EPOCHS:
                    self._examine(iterator, watcher)
            finally:
                self._workers.remove()
                self._workers = None
                watcher.on_finish.pop(self, None)
                watcher.on_look.pop(self, None)

    def look(self, watcher: Watcher) -> None:
        """Ask the rules in the middle of an epoch."""
        self._seconds_to_look *= 4
        self.next_look = real_time.monotonic() + self._seconds_to_look
        if (iterator := self._iterator()) is not None and self._workers is not None and self._epoch < RECORDED_EPOCHS:
            self._workers.ask(iterator._workers)
            self._examine(iterator, watcher, is_early=True)

    def _finish(self, watcher: Watcher) -> None:
        """The check ends, and the workers still live."""
        if (iterator := self._iterator()) is None or self._workers is None:
            return
        self.before_shutdown(iterator, watcher)
        if self._epoch < RECORDED_EPOCHS:
            self._workers.ask(iterator._workers)
        if self._workers.first_epoch < RECORDED_EPOCHS:
            self._examine(iterator, watcher)

    def seconds_until_late(self, timeout: float) -> float:
        if self._history is None or self._workers is None or self.waiting_since is None:
            return float("inf")
        return self.waiting_since + timeout * self._history.patience - real_time.monotonic()

    def on_late(self, iterator: Any, watcher: Watcher) -> None:
        """Say where the workers are. It is no finding, since a slow item is no fault."""
        history = self.begin(iterator, None, watcher)
        history.patience *= 2
        for observation in self._observations(iterator, watcher, self._failure(iterator, None)):
            if isinstance(observation, Stop):
                trial = self._with(observation, iterator, watcher, watcher.trials[self._number])
                watcher.listener.say_at_once(trial, observation)

    def on_error(self, iterator: Any, error: BaseException, watcher: Watcher) -> None:
        history = self.begin(iterator, None, watcher)
        history.failures += 1
        if history.failures == _MAX_FAILURES + 1:
            watcher.note("", f"of a loader's errors, only the first {_MAX_FAILURES} were examined")
        is_about_pickling = watcher.stopped([self._number]) or failures.GRAPH_IN_BATCH in failures.text_of(error)
        if history.failures <= _MAX_FAILURES and not is_about_pickling:
            self._examine(iterator, watcher, self._failure(iterator, error))
        else:
            self._death_is_reported = True

    def explain(self, iterator: Any, loader: Any, error: BaseException, watcher: Watcher) -> None:
        """For an error of an earlier cell. It tells much less if no check was there to watch the workers."""
        self.begin(iterator, loader, watcher)
        self._examine(iterator, watcher, failures.failure_of(iterator, None, error, self._epoch))

    def _failure(self, iterator: Any, error: BaseException | None) -> Failure:
        seconds = 0.0 if self.waiting_since is None else real_time.monotonic() - self.waiting_since
        failure = replace(failures.failure_of(iterator, self._workers, error, self._epoch), seconds=seconds)
        if failure.how != "raised":
            failure = replace(failure, threads=tuple(failures.threads_serving(_roots(iterator))))
        return failure

    def _observations(self, iterator: Any, watcher: Watcher, failure: Failure | None) -> list[Observation]:
        record = self.begin(iterator, None, watcher).record
        if self._workers is not None:
            epochs, faults = self._workers.epochs()
            record.epochs |= {(run.epoch, run.worker): run for run in epochs}
            if iterator._num_yielded and self._workers.first_epoch < RECORDED_EPOCHS and not epochs:
                faults.append("the workers could not write the temporary files by which they are watched")
            for fault in faults:
                watcher.note("", f"{WHAT} could not be checked with this version ({fault})", limit=True)
            record.code = fetch_code(Reach(_roots(iterator)))
        observations = watcher.listener.observations_in(replace(record, failure=failure))
        return [_beside_other_findings(seen, watcher.trials[self._number]) for seen in observations]

    def _examine(
        self, iterator: Any, watcher: Watcher, failure: Failure | None = None, *, is_early: bool = False
    ) -> None:
        history = self.begin(iterator, None, watcher)
        if failure is not None and any(worker.status for worker in failure.workers):
            self._death_is_reported = True
        observations = self._observations(iterator, watcher, failure)
        settled = history.reported - history.provisional
        for observation in observations:
            if observation not in history.reported:
                history.reported.add(observation)
                watcher.log.update(self._number, partial(self._with, observation, iterator, watcher))
        if withdrawn := history.provisional.difference(observations):
            history.reported -= withdrawn
            watcher.log.update(self._number, lambda trial: without_observations(trial, withdrawn.__contains__))
        history.provisional = set(observations) - settled if is_early else set()
        epochs = len({run.epoch for run in history.record.epochs.values() if run.sent})
        if epochs > watcher.trials[self._number].epochs_watched:
            watcher.log.update(self._number, lambda trial: replace(trial, epochs_watched=epochs))

    def _with(self, observation: Observation, iterator: Any, watcher: Watcher, trial: Trial) -> Trial:
        scope = watcher.scope()
        chain, details = locate(observation, sent.describe(self._loader_of(iterator), scope)[1], scope)
        return with_observation(trial, observation, chain, details)


def _beside_other_findings(seen: Observation, trial: Trial) -> Observation:
    """A shared file or a missing global fails on whichever item comes first, so that item is not blamed."""
    causes = (it for it in trial.outcome.culprits if it.stage in ("fork", "load") and not trial.is_prediction(it))
    if isinstance(seen, (ItemRaised, WorkerDied)) and any(causes):
        return replace(seen, at=replace(seen.at, index=None), may_follow=True)
    return seen


def _roots(iterator: Any) -> dict[str, object]:
    return {"dataset": iterator._dataset, "collate_fn": iterator._collate_fn}


def _history_of(loader: Any, watcher: Watcher, number: int) -> _History:
    dataset, is_persistent = loader.dataset, bool(getattr(loader, "persistent_workers", False))
    record = Record(
        is_stream=is_stream(dataset),
        is_forked=start_method(loader.multiprocessing_context) == "fork",
        is_persistent=is_persistent,
        has_length=reflect.class_attribute(type(dataset), "__len__") is not None,
        has_init_fn=loader.worker_init_fn is not None,
        source=_source(dataset),
    )
    if is_persistent or not loader.num_workers:
        return _History(record)
    anchor = dataset if type(dataset).__weakrefoffset__ else loader
    key: Hashable = _History, number, id(anchor)
    if key not in watcher.kept:
        watcher.kept[key] = _History(record)
        with suppress(TypeError):
            weakref.finalize(anchor, watcher.kept.pop, key, None).atexit = False
    return watcher.kept[key]  # type: ignore[return-value]


def _source(dataset: object) -> Route:
    """Accelerate wraps a stream in one of its own."""
    inner = reflect.instance_dict(dataset).get("dataset")
    is_wrapper = origins.definition_of(dataset).origin == "installed" and inner is not None
    return ("dataset", ".dataset", *_source(inner)[1:]) if is_wrapper else ("dataset",)


def _changed(before: Snapshot, now: Snapshot) -> list[Route]:
    def differs(route: Route) -> bool:
        old, new = before.get(route), now[route]
        if route[0] in GLOBAL_GENERATORS or new.kind in ("lock", "cache", "handles", "iterator"):
            return False
        if old is not None and (old.kind, new.kind) == ("value", "other"):  # A tensor has moved to shared memory.
            return False
        return old is None or (old.kind, old.digest) != (new.kind, new.digest)

    return list(filter(differs, now))
