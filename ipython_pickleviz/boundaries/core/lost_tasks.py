"""Follow the tasks that were sent without a full trial, to explain one that does not get to its worker."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ipython_pickleviz.boundaries.core import going_first
from ipython_pickleviz.boundaries.core.carriers import Carrier
from ipython_pickleviz.boundaries.core.patching import Patches
from ipython_pickleviz.boundaries.core.watcher import Postponed, Watcher, active
from ipython_pickleviz.report.errors import PickleCheckError

_CALL = "_picklecheck_call"
"""The attribute of a ``Pool``'s job that holds its call until it is done."""


def watch_jobs(module: ModuleType, patches: Patches) -> None:
    """A job is what a ``Pool`` returns for a call, and collects the answers in."""
    for cls in (module.ApplyResult, module.IMapIterator):
        patches.wrap(cls, "__init__", _on_job)
    for cls in (module.ApplyResult, module.MapResult, module.IMapIterator, module.IMapUnorderedIterator):
        patches.wrap(cls, "_set", _on_answer)


def _on_job(original: Callable[..., None], job: Any, *args: Any, **kwargs: Any) -> None:
    if (watcher := active()) is not None and (call := watcher.take_postponed("as a task")) is not None:
        vars(job)[_CALL] = call
    original(job, *args, **kwargs)


def _on_answer(original: Callable[..., None], job: Any, index: int, answer: tuple[bool, Any]) -> None:
    """The thread that sends the tasks answers for one that it cannot pickle."""
    has_worked, value = answer
    if not has_worked and _CALL in vars(job) and threading.current_thread() is job._pool._task_handler:
        going_first.mark(value, vars(job)[_CALL])
    original(job, index, answer)
    if job._pool is None:
        vars(job).pop(_CALL, None)


def end_hanging_jobs(pool: Any, watcher: Watcher) -> None:
    """A worker has died of a task that it could not rebuild, and the pool would wait for its result for ever."""
    for job in list(pool._cache.values()):
        call = vars(job).pop(_CALL, None)
        if call is not None and call.log is watcher.log:
            try:
                watcher.enforce(watcher.examine(call), regardless=True)
            except PickleCheckError as error:
                _end(job, error.with_traceback(None))


def _end(job: Any, error: Exception) -> None:
    if job._cache.get(job._job) is not job:  # It has ended meanwhile.
        return
    if hasattr(job, "_items"):
        with job._cond:
            job._items.append((False, error))
            job._cond.notify()
    else:
        job._success, job._value = False, error
        if job._error_callback:
            job._error_callback(error)
        job._event.set()
    del job._cache[job._job]


def _call_of(item: Any) -> Postponed | None:
    """For a task of an executor, whose ``map`` wraps the function."""
    function = getattr(item, "fn", None)
    if type(function) is functools.partial and function.args:
        function = function.args[0]
    return function.call if type(function) is Carrier else None


def on_unsendable(original: Callable[..., None], queue: Any, error: Exception, item: Any) -> None:
    if (call := _call_of(item)) is not None:
        going_first.mark(error, call)
    original(queue, error, item)


def mark_running_tasks(thread: Any) -> None:
    """An executor's thread is about to give every task the error that it is broken."""
    for item in list(thread.pending_work_items.values()):
        if item.future.running() and (call := _call_of(item)) is not None:
            item.future.set_exception = functools.partial(_mark_and_set, item.future, call)
    # As newer Pythons do. Older ones wait for ever to finish sending a large task that no worker will read.
    thread.call_queue._reader.close()


def _mark_and_set(future: Any, call: Postponed, error: BaseException) -> None:
    del future.set_exception
    going_first.mark(error, call)
    future.set_exception(error)
