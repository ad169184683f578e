"""The record of a pool's run: which task each worker has, and so which one killed it, raised or was too slow."""

from __future__ import annotations

import itertools
import os
import signal
import threading
import traceback
import weakref
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ipython_pickleviz.boundaries.core import worker_files
from ipython_pickleviz.boundaries.core.naming import locals_of, user_frames
from ipython_pickleviz.boundaries.core.observing import with_observation
from ipython_pickleviz.boundaries.core.tasks import name_of
from ipython_pickleviz.boundaries.core.tracebacks import where
from ipython_pickleviz.boundaries.core.watcher import Watcher
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.recording import slot, stacks, tasks
from ipython_pickleviz.report.facts import Definition, Step, Thing
from ipython_pickleviz.report.observations import (
    ChildOfDaemon,
    CudaAfterFork,
    ItemRaised,
    Stop,
    Whereabouts,
    WorkerDied,
    WorkersWait,
)
from ipython_pickleviz.trial.arguments import Argument
from ipython_pickleviz.trial.locating.describe import Describer

_KEPT_CALLS = 1000
_NO_DEFINITION = Definition("builtins", "object", "stdlib")
_REPORTED_DEATHS = 5
_ORDINARY_ENDS = (None, 0, 1, -signal.SIGINT)
"""The statuses of an idle worker that has done its share, or was interrupted."""
_WAITING_MODULES = ("multiprocessing.pool", "multiprocess.pool", "concurrent.futures._base", "joblib.parallel")


@dataclass(frozen=True)
class _Call:
    """A call that hands tasks to a pool. It holds none of the user's objects."""

    watcher: Watcher
    trial: int
    subject: Thing
    """What holds the tasks or rows, if that has a name; else the function."""
    rows: range | None = None
    """For a shard of a dataset, its rows, in steps of a batch."""

    def place(self, position: int) -> _Place:
        end = position + 1 if self.rows is None else min(position + self.rows.step, self.rows.stop)
        if end > position + 1:
            at, label = Whereabouts(item=f"one of the rows {position} to {end - 1}"), f"[{position}:{end}]"
        else:
            unit = "task" if self.rows is None else "row"
            at, label = Whereabouts(item=f"{unit} {position}", index=position), f"[{position}]"
        subject = self.subject
        if self.rows is None and subject.kind != "container":
            return _Place(self, at, (subject,), position)
        step, path = Step("item", at.index, label), subject.path + label
        item = Thing(step, path, subject.exact, hash(path), "instance", "item", (), _NO_DEFINITION)
        return _Place(self, at, (subject, item), position)


class _Place(NamedTuple):
    """Where a worker is, or was."""

    call: _Call
    at: Whereabouts
    chain: tuple[Thing, ...]
    position: int | None = None
    """``None`` while it does not run the user's function."""

    def report(self, stop: Stop) -> None:
        self.call.watcher.log.update(self.call.trial, lambda trial: with_observation(trial, stop, self.chain))


class PoolRecord:
    """The folder in which the workers of one pool write. It goes with the pool, or with the check."""

    def __init__(self, pool: Any, watcher: Watcher) -> None:
        self.watcher = watcher
        folder, self.remove = worker_files.new_folder(pool)
        self.folder = str(folder)
        self.deaths = 0
        self._last_call = 0
        self._last_key: object = None
        self._last_variable = ""
        self._single_tasks = itertools.count()
        self._calls_of_single_tasks: dict[tuple[int, int, str], int] = {}

    def begin_map(self, watcher: Watcher, trial: int, function: object, items: object) -> tasks.Chunk:
        """A call that repeats the last one, from the same line and with a list of the same name, takes its number."""
        frame = next(user_frames(), None)
        key = id(watcher), trial, name_of(function), type(items), frame and (id(frame.f_code), frame.f_lasti)
        last = _calls.get(self._last_call) if key == self._last_key else None
        if last is not None and (not self._last_variable or _is_named(items, self._last_variable, watcher)):
            return tasks.Chunk(self.folder, self._last_call, 0)
        subject = _describe(watcher, "iterable", items) if type(items) in (list, tuple) else None
        variable = subject.path if subject is not None and subject.exact else ""
        if subject is None or (subject.path == "iterable" and not subject.exact):
            subject = _describe(watcher, "func", function)
        with _lock:
            number = self._number(_Call(watcher, trial, subject))
            self._last_key, self._last_variable = key, variable
        return tasks.Chunk(self.folder, number, 0)

    def begin_task(self, watcher: Watcher, trial: int, function: object) -> tasks.Chunk:
        """For ``submit`` and ``apply``, whose tasks are numbered as the pool gets them."""
        key = id(watcher), trial, name_of(function)
        if self._calls_of_single_tasks.get(key) not in _calls:
            self._calls_of_single_tasks[key] = self.begin_map(watcher, trial, function, None).call
        return tasks.Chunk(self.folder, self._calls_of_single_tasks[key], next(self._single_tasks))

    def begin_rows(self, watcher: Watcher, trial: int, dataset: object, rows: range) -> tasks.Chunk:
        call = _Call(watcher, trial, _describe(watcher, "dataset", dataset), rows)
        return tasks.Chunk(self.folder, self._number(call), rows.start, rows.step)

    def _number(self, call: _Call) -> int:
        with _lock:
            self._last_call, self._last_key = next(_call_numbers), None
            _calls[self._last_call] = call
            if len(_calls) > _KEPT_CALLS:
                del _calls[next(iter(_calls))]
            return self._last_call

    def keep_only(self, workers: Iterable[Any]) -> None:
        """Remove the files of the workers that have ended, of which a long job may have any number."""
        living = {str(worker.pid) for worker in workers}
        with suppress(OSError):
            for name in os.listdir(self.folder):
                if name.partition(".")[0] not in living:
                    os.remove(os.path.join(self.folder, name))

    def place_of(self, pid: int) -> _Place | None:
        reading = slot.read_slot(tasks.slot_file(self.folder, pid))
        call = _calls.get(self._last_call if reading is None else reading.epoch)
        if call is None:
            return None
        if reading is None:
            return _Place(call, Whereabouts(phase="idle"), (call.subject,))
        if reading.position >= 0:
            place = call.place(reading.position)
        elif call.rows is not None:  # `datasets` itself reads and writes rows between two runs of the function.
            place = _Place(call, Whereabouts(item=f"a row near row {reading.batches}"), (call.subject,))
        else:
            place = _Place(call, Whereabouts(phase="idle"), (call.subject,))
        stack = stacks.dumped_stack(tasks.stack_file(self.folder, pid))
        return place._replace(at=replace(place.at, stack=stack, memory=reading.memory))

    def has_failed_to_load(self, ended: Iterable[Any]) -> bool:
        """Whether a worker has raised outside any task, as it does when it cannot rebuild one."""
        places = (self.place_of(process.pid) for process in ended if process.exitcode == 1)
        return any(place is None or place.position is None for place in places)

    def report_deaths(self, ended: Iterable[Any], *, hangs: bool = False) -> None:
        """``hangs`` is for a pool that starts another worker, and waits for the lost task for ever."""
        for process in ended:
            if process in _ended_on_purpose or (place := self.place_of(process.pid)) is None:
                continue
            has_died = place.position is not None or process.exitcode not in _ORDINARY_ENDS
            if not has_died or self.deaths >= _REPORTED_DEATHS:
                continue
            self.deaths += 1
            place.report(WorkerDied(process.exitcode, at=place.at))
            if hangs and place.position is not None and place.call.rows is None:
                watcher = place.call.watcher
                label = watcher.trials[place.call.trial].site.label
                watcher.listener.say(
                    f"a worker of `{label}` has died on {place.at.item} (`{place.chain[-1].path}`). "
                    "The pool will wait for that result for ever. Interrupt it to see the report."
                )


_lock = threading.RLock()
_records: weakref.WeakKeyDictionary[Any, PoolRecord] = weakref.WeakKeyDictionary()
_calls: dict[int, _Call] = {}
_call_numbers = itertools.count(1)
_ended_on_purpose: weakref.WeakSet[Any] = weakref.WeakSet()
_timed_out: dict[int, list[_Place]] = {}
"""By the ``id()`` of the last timeout that has ended a pool, where its workers were."""


def _is_named(value: object, variable: str, watcher: Watcher) -> bool:
    return watcher.listener.variables().get(variable) is value


def _describe(watcher: Watcher, name: str, value: object) -> Thing:
    """In a loop of many calls, there is no time to search for an expression that gives the value."""
    budget, scope = watcher.runner.budget, watcher.scope()
    if budget.is_spent:
        variable = scope.variable(value, name)
        local = (scope.variable(value, name, within) for within in scope.inner)
        argument = Argument(name, value, variable or next(filter(None, local), name), exact=bool(variable))
    else:
        with budget.spending():
            argument = scope.argument(name, value)
    return Describer({}).chain(argument, [])[0]


def record_for(pool: Any, watcher: Watcher) -> PoolRecord:
    """The pool's record, which is made for its first task."""
    with _lock:
        if pool not in _records:
            _records[pool] = PoolRecord(pool, watcher)
        watcher.on_finish[__name__] = _finish
        return _records[pool]


def record_of(pool: Any) -> PoolRecord | None:
    return None if pool is None else _records.get(pool)


def recorded_pools() -> list[tuple[Any, PoolRecord]]:
    with _lock:
        return list(_records.items())


def workers_of(pool: Any) -> list[Any]:
    """The processes of a ``Pool`` or an executor."""
    return list(pool._pool) if hasattr(pool, "_pool") else list((pool._processes or {}).values())


def note_ended_on_purpose(process: Any) -> None:
    with suppress(TypeError):  # A process of the user's own class may have no hash.
        _ended_on_purpose.add(process)


def _seconds_waited(error: BaseException | None) -> float | None:
    """``None`` unless the error is a pool's own timeout."""
    if error is None or reflect.class_qualname(type(error)) != "TimeoutError":
        return None
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if tasks.task_that_raised(error) or not frames or where(frames[-1])[0] not in _WAITING_MODULES:
        return None
    given = (locals_of(frame).get("timeout") for frame in frames if where(frame)[0] in _WAITING_MODULES)
    return next((float(seconds) for seconds in given if isinstance(seconds, int | float)), 0.0)


def _busy_workers(pool: Any, record: PoolRecord) -> list[_Place]:
    """Where the workers are now. Each that has a task is asked for its stack, if the system has a way."""
    places = {worker.pid: record.place_of(worker.pid) for worker in workers_of(pool) if worker.is_alive()}
    busy = [pid for pid, place in places.items() if place is not None and place.position is not None]
    worker_files.force_stacks({pid: tasks.stack_file(record.folder, pid) for pid in busy})
    return [place for place in map(record.place_of, busy) if place is not None and place.position is not None]


def note_shutdown(pool: Any, error: BaseException | None) -> None:
    """A timeout leaves the pool's ``with`` block, and so ends the workers, before it ends the program."""
    record = record_of(pool)
    if record is not None and _seconds_waited(error) is not None and not record.deaths:
        places = _busy_workers(pool, record)
        if places:
            _timed_out.clear()
            _timed_out[id(error)] = places


def _explain(errors: Iterable[BaseException]) -> None:
    """Only an error that ends the program is a finding. One that it handles is part of how it works."""
    for error in errors:
        raised = tasks.task_that_raised(error)
        if raised is not None and (call := _calls.get(raised.call)) is not None:
            place, text = call.place(raised.position), reflect.error_text(error)
            place.report(_kind_of(text)(at=replace(place.at, stack=raised.stack), error=text))
            return
        if (seconds := _seconds_waited(error)) is not None:
            _report_timeout(error, seconds)
            return


def _kind_of(error: str) -> type[ChildOfDaemon | CudaAfterFork | ItemRaised]:
    if "daemonic processes are not allowed to have children" in error:
        return ChildOfDaemon
    return CudaAfterFork if "Cannot re-initialize CUDA" in error else ItemRaised


def _report_timeout(error: BaseException, seconds: float) -> None:
    places = _timed_out.get(id(error)) or [
        place for pool, record in recorded_pools() if not record.deaths for place in _busy_workers(pool, record)
    ]
    if places:
        first, *others = sorted(places, key=lambda place: (place.call.trial, place.position))
        waits = tuple(place.at for place in others)
        first.report(WorkersWait(seconds, "timeout", waits, at=first.at, error=reflect.error_text(error)))


def _finish(watcher: Watcher) -> None:
    try:
        _explain(watcher.ended_with)
    finally:
        _close(watcher)


def _close(watcher: Watcher) -> None:
    """Remove all that was kept for a check."""
    with _lock:
        for pool, record in recorded_pools():
            if record.watcher is watcher:
                del _records[pool]
                record.remove()
        for number in [number for number, call in _calls.items() if call.watcher is watcher]:
            del _calls[number]
        _timed_out.clear()
