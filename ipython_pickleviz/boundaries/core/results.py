"""The trial of a task's result that a worker cannot send, or that the parent cannot rebuild."""

from __future__ import annotations

import dataclasses
import pickle
import pkgutil
import weakref
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

from ipython_pickleviz.boundaries.core import jobs
from ipython_pickleviz.boundaries.core.naming import Scope
from ipython_pickleviz.boundaries.core.tasks import Task
from ipython_pickleviz.boundaries.core.unloadable import salvaged
from ipython_pickleviz.boundaries.core.watcher import Watcher, active
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.report.facts import Outcome, Site, Trial
from ipython_pickleviz.trial.arguments import Argument
from ipython_pickleviz.trial.picklers.native import NativeEngine
from ipython_pickleviz.trial.run import run_trial

_MARK = "_picklecheck"
last_task: weakref.WeakKeyDictionary[Any, Task] = weakref.WeakKeyDictionary()
"""For each pool. An answer does not say which call it belongs to."""


def _arguments(value: Any, task: Task) -> list[Argument]:
    if "ExceptionWithTraceback" in reflect.class_qualname(type(value)):
        value = reflect.instance_dict(value).get("exc", value)
    if reflect.is_a(value, BaseException):
        return [Argument("result", value, f"{task.name}(…)<raised>", False)]
    values = value if task.chunked and type(value) is list else [value]
    return [Argument("result", each, f"{task.name}(…)", False) for each in values]


def mark(error: BaseException, value: object, task: Task) -> None:
    """In a worker: let the error that it is about to send carry the trial of the value."""
    arguments = _arguments(value, task)
    job = jobs.queue_job(task.label, arguments, Scope({}), None, "return")
    if task.cloudpickler:
        pickler = pkgutil.resolve_name(task.cloudpickler)()
        job = dataclasses.replace(job, engine=NativeEngine(pickler, pickle.HIGHEST_PROTOCOL))
    if (outcome := run_trial(job)).culprits:
        vars(error)[_MARK] = task, outcome


def is_marked(error: BaseException) -> bool:
    return _MARK in reflect.instance_dict(error)


def record_marked(error: BaseException, watcher: Watcher) -> list[int]:
    """In the parent: keep the trial that an error has brought along, if any."""
    if (marked := reflect.instance_dict(error).get(_MARK)) is None:
        return []
    task, outcome = marked
    does, pickler = task.does, "cloudpickle" if task.cloudpickler else "pickle"
    site = Site(does, task.label, "return", task.target, pickler, stack=watcher.scope().stack)
    return [watcher.record(Trial(site, outcome))]


def pool_receiver(pool: Any) -> Callable[[], object]:
    """What a ``Pool`` reads answers with. Its own thread dies of one that cannot be rebuilt, and the call hangs."""
    receive, reference = pool._outqueue._reader.recv_bytes, weakref.ref(pool)

    def get() -> object:
        data = receive()
        try:
            return ForkingPickler.loads(data)
        except Exception as error:
            message = _salvage(data, error, reference(), lambda message: message[2][1])
            if message is None:
                raise
            return message[0], message[1], (False, error)

    return get


def watch_executor(executor: Any) -> None:
    """An executor breaks on such an answer by itself, so that it only needs explaining."""
    reader, reference = weakref.ref(executor._result_queue._reader), weakref.ref(executor)

    def get() -> object:
        connection: Any = reader()
        data = connection.recv_bytes()
        try:
            return ForkingPickler.loads(data)
        except Exception as error:
            _salvage(data, error, reference(), lambda item: item.result if item.exception is None else item.exception)
            if (watcher := active()) is not None:
                record_marked(error, watcher)
            raise

    executor._result_queue._reader.recv = get


def _salvage(data: bytes, error: Exception, pool: Any, value_of: Callable[[Any], object]) -> Any:
    """Mark the error with the trial, and return what could be loaded of the message; else ``None``."""
    task = last_task.get(pool) if pool is not None and active() is not None else None
    if task is None:
        return None
    loaded = []

    def arguments(message: Any) -> list[Argument]:
        loaded.append(message)
        return _arguments(value_of(message), task)

    outcome: Outcome | None = salvaged(data, arguments, "return")
    if outcome is None:
        return None
    vars(error)[_MARK] = task, outcome
    return loaded[0]
