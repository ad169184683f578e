"""Batches that do not fit into `/dev/shm`."""

from __future__ import annotations

import signal
from collections.abc import Iterator

from ipython_pickleviz.recording.record import Record
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.report.observations import OutOfSharedMemory
from ipython_pickleviz.report.sizes import size_text
from ipython_pickleviz.rules.rule import STOPPED, Rule

_SIGNS = ("unable to write to file </torch_", "unable to allocate shared memory", "unable to resize file </torch_")


def _ask(record: Record) -> Iterator[OutOfSharedMemory]:
    failure = record.failure
    if failure is None:
        return
    total, free = failure.shared_memory or (None, None)
    needed = (failure.batch_bytes or 0) * (failure.batches_in_flight or 0)
    # A memory-mapped file that was cut short gives the same signal.
    has_bus_error = any(stop.status == -getattr(signal, "SIGBUS", 0) for stop in failure.workers)
    if failure.mentions(*_SIGNS) or (has_bus_error and free is not None and needed > free):
        error = next((stop.error for stop in failure.workers if stop.error), failure.error)
        yield OutOfSharedMemory(failure.batch_bytes, failure.batches_in_flight, total, free, error=error)


def _message(problem: Problem) -> str:
    seen = problem.observed(OutOfSharedMemory)
    sentences = ["Shared memory is full. Workers send their batches through it."]
    if problem.site.action == "send":
        sentences.append("Unless they are forked, they also get the dataset's own tensors that way.")
    if seen.batch_size and seen.batches:
        sentences.append(
            f"Up to {seen.batches} batches of {size_text(seen.batch_size)} are on their way at once, which need "
            f"{size_text(seen.batch_size * seen.batches)}."
        )
    if seen.total is not None and seen.free is not None:
        sentences.append(f"`/dev/shm` has {size_text(seen.total)}, of which {size_text(seen.free)} are free now.")
    return " ".join(sentences)


RULE = Rule(
    id="out-of-shared-memory",
    title="Shared memory is full",
    headline=STOPPED,
    explanation=(
        "Each worker keeps `prefetch_factor` batches ready in shared memory, and a batch that your program keeps stays "
        "there too. A Docker container has only 64 MB of it unless it is given more."
    ),
    symptoms=(
        "DataLoader worker is killed by signal: Bus error",
        "unable to write to file </torch_1234_5678>: No space left on device",
        "unable to allocate shared memory(shm) for file",
    ),
    advice=(
        "Give the container more, with `docker run --shm-size=8g` or `--ipc=host`. Or use fewer workers, a smaller "
        "batch or `prefetch_factor=1`."
    ),
    observes=OutOfSharedMemory,
    ask=_ask,
    message=_message,
)
