"""Hear from a pool's own threads that a worker has ended. Pools and executors each come in two libraries."""

from __future__ import annotations

import sys
from collections.abc import Callable
from multiprocessing.connection import wait
from types import ModuleType
from typing import Any

from ipython_pickleviz.boundaries.core import lost_tasks, pool_record
from ipython_pickleviz.boundaries.core.patching import Patches
from ipython_pickleviz.boundaries.core.watcher import active

_SECONDS_FOR_STATUS = 1


def watch_pools(module: ModuleType, patches: Patches) -> None:
    """For ``multiprocessing.pool`` and its copy in ``multiprocess``."""
    patches.wrap(module.Pool, "_join_exited_workers", _on_replacing_workers)
    patches.wrap(module.Pool, "terminate", _on_shutdown)
    lost_tasks.watch_jobs(module, patches)


def watch_executors(module: ModuleType, patches: Patches) -> None:
    """For ``concurrent.futures.process`` and its copy in loky."""
    patches.wrap(module._ExecutorManagerThread, "terminate_broken", _on_broken)
    patches.wrap(module.ProcessPoolExecutor, "shutdown", _on_shutdown)
    patches.wrap(module._SafeQueue, "_on_queue_feeder_error", lost_tasks.on_unsendable)
    if hasattr(module.ProcessPoolExecutor, "_spawn_process"):
        patches.wrap(module.ProcessPoolExecutor, "_spawn_process", _on_new_worker)


def watch_processes(module: ModuleType, patches: Patches) -> None:
    for name in ("terminate", "kill"):
        patches.wrap(module.BaseProcess, name, _on_ending_a_process)


def _on_replacing_workers(original: Callable[[list[Any]], bool], workers: list[Any]) -> bool:
    """A pool stops asking this before it ends its workers itself."""
    before = list(workers)
    have_ended = original(workers)
    if have_ended and (watcher := active()) is not None:
        with watcher.contained("a pool's workers"):
            for pool, record in pool_record.recorded_pools():
                if getattr(pool, "_pool", None) is workers:
                    ended = [worker for worker in before if worker not in workers]
                    if record.has_failed_to_load(ended):
                        lost_tasks.end_hanging_jobs(pool, watcher)
                    record.report_deaths(ended, hangs=True)
                    record.keep_only(workers)
    return have_ended


def _on_broken(original: Callable[..., None], thread: Any, *args: Any, **kwargs: Any) -> None:
    """The executor has yet to end its other workers, and to tell the program."""
    if (watcher := active()) is not None:
        with watcher.contained("an executor's workers"):
            if (record := pool_record.record_of(thread.executor_reference())) is not None:
                ended = [worker for worker in list(thread.processes.values()) if wait([worker.sentinel], 0)]
                for worker in ended:
                    worker.join(_SECONDS_FOR_STATUS)
                if record.has_failed_to_load(ended):
                    lost_tasks.mark_running_tasks(thread)
                record.report_deaths(ended)
    original(thread, *args, **kwargs)


def _on_new_worker(original: Callable[..., None], executor: Any) -> None:
    if active() is not None and (record := pool_record.record_of(executor)) is not None:
        record.keep_only(pool_record.workers_of(executor))
    original(executor)


def _on_shutdown(original: Callable[..., None], pool: Any, *args: Any, **kwargs: Any) -> None:
    __tracebackhide__ = True
    if (watcher := active()) is not None:
        with watcher.contained("a pool's workers"):
            pool_record.note_shutdown(pool, sys.exc_info()[1])
    original(pool, *args, **kwargs)


def _on_ending_a_process(original: Callable[..., None], process: Any) -> None:
    __tracebackhide__ = True
    pool_record.note_ended_on_purpose(process)
    original(process)
