"""Gather what is known at the moment at which a loader raises, or is late with a batch."""

from __future__ import annotations

import multiprocessing.connection
import re
import shutil
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from ipython_pickleviz.boundaries.torch.workers import WorkerRecords
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.recording import fetching
from ipython_pickleviz.recording.reach import Reach
from ipython_pickleviz.recording.record import Failure, WorkerStop
from ipython_pickleviz.report.observations import Route, Whereabouts

GRAPH_IN_BATCH = "functions with out=... arguments don't support automatic differentiation"
"""How a worker fails to put tensors with a graph into shared memory. A trial of their way back then finds them."""
_FROM_WORKER = re.compile(r"Caught \w+ in DataLoader worker process (\d+)")
_SECONDS_TO_DIE = 0.5


def is_stream(iterator: Any) -> bool:
    return bool(iterator._dataset_kind == sys.modules["torch.utils.data"]._DatasetKind.Iterable)


def failure_of(iterator: Any, records: WorkerRecords | None, error: BaseException | None, epoch: int) -> Failure:
    """With no ``error``, the loader is still waiting. With no ``records``, its workers were not watched."""
    text, how = text_of(error), _how(error)
    failure = with_limits(Failure(how, "" if error is None else _last_error(error), epoch=epoch), iterator, records)
    if not (processes := getattr(iterator, "_workers", ())):
        stop = None if error is None or how != "raised" else fetching.stop_in(error, iterator._num_yielded)
        return replace(failure, due=stop)
    raiser = _FROM_WORKER.search(text)
    if how != "raised" and records is not None:
        records.ask(processes)
        if how != "late":
            records.force_stacks(processes)
    elif how == "raised" and not raiser:  # A dying worker's pipe may break before the system tells of its end.
        multiprocessing.connection.wait([process.sentinel for process in processes], _SECONDS_TO_DIE)
    workers = workers_now(iterator, records)
    due = None
    if raiser and records is not None and (raised := records.next_error(int(raiser[1]), epoch)):
        due = workers[int(raiser[1])] = replace(raised, at=replace(raised.at, worker=int(raiser[1])))
    elif how != "raised" and records is not None:
        task = getattr(iterator, "_task_info", {}).get(getattr(iterator, "_rcvd_idx", None))
        busy = (worker for worker in workers if worker.at.phase != "idle")
        due = workers[task[0]] if task else next(busy, workers[0])
    return replace(failure, workers=tuple(workers), due=due)


def with_limits(failure: Failure, iterator: Any, records: WorkerRecords | None) -> Failure:
    """Add what the loader needs of the system, and what the system has."""
    workers = iterator._num_workers
    readings = [] if records is None else [records.reading(worker) for worker in range(workers)]
    return replace(
        failure,
        batches=iterator._num_yielded,
        batch_bytes=max((reading.batch_bytes or 0 for reading in readings if reading), default=0) or None,
        batches_in_flight=iterator._prefetch_factor * workers + 1 if workers else None,
        file_limit=_file_limit(),
        shared_memory=_shared_memory(),
    )


def workers_now(iterator: Any, records: WorkerRecords | None) -> list[WorkerStop]:
    statuses = [process.exitcode or None for process in iterator._workers]
    if records is None:
        return [WorkerStop(Whereabouts(worker), status) for worker, status in enumerate(statuses)]
    return [records.stop_of(worker, status, is_stream=is_stream(iterator)) for worker, status in enumerate(statuses)]


def text_of(error: BaseException | None) -> str:
    with suppress(Exception):
        return str(error)
    return ""


def _how(error: BaseException | None) -> Literal["raised", "timeout", "interrupt", "late"]:
    if error is None:
        return "late"
    if isinstance(error, KeyboardInterrupt):
        return "interrupt"
    return "timeout" if text_of(error).startswith("DataLoader timed out") else "raised"


def _last_error(error: BaseException) -> str:
    """torch puts a worker's whole traceback into the message, and the error itself stands at its end."""
    text = text_of(error)
    if not _FROM_WORKER.search(text):
        return reflect.error_text(error)
    after_frames = re.split(r"\n  .*(?=\n\S)", text)[-1]
    return reflect.shorten(" ".join(after_frames.split()), reflect.MESSAGE_LENGTH)


def _file_limit() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def _shared_memory() -> tuple[int, int] | None:
    try:
        usage = shutil.disk_usage("/dev/shm")
    except OSError:
        return None
    return usage.total, usage.free


def threads_serving(roots: Mapping[str, object]) -> Iterator[tuple[Route, Literal["thread", "event loop"], str]]:
    """A forked worker gets these objects, but not the threads of this process that work for them."""
    others = [thread for thread in threading.enumerate() if thread is not threading.current_thread()]
    found = Reach(roots, everything=True).found
    for route, reached in found.items():
        state = reflect.instance_dict(reached.obj)
        lineage = reflect.lineage(type(reached.obj))
        for thread in others:
            if "asyncio.base_events.BaseEventLoop" in lineage and state.get("_thread_id") == thread.ident:
                yield route, "event loop", thread.name
            elif reached.obj is thread or (lineage[0].endswith(".ThreadPoolExecutor") and thread in state["_threads"]):
                yield route, "thread", thread.name
    for thread in others:  # The object may have started a thread, and kept no reference to it.
        state = reflect.instance_dict(thread)
        given = [getattr(state.get("_target"), "__self__", None), *state.get("_args", ())]
        for route, reached in found.items():
            if not reflect.is_scalar(reached.obj) and any(reached.obj is obj for obj in given):
                yield route, "thread", thread.name
