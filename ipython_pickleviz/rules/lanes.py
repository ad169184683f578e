"""Make the picture of a loader's run: a lane for each worker, with its first batches in order."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from ipython_pickleviz.recording.record import Digests, Record, WorkerEpoch, WorkerStop
from ipython_pickleviz.report.model import Batch, Lane

MAX_LANES, MAX_BATCHES = 8, 6
_SHOWN_INDICES = 3
Mark = Callable[[WorkerEpoch, int], int | None]
"""Given a worker's epoch and the number of a batch, the group of repeats to which that belongs."""


def lanes_of(runs: Iterable[WorkerEpoch], mark: Mark = lambda *_: None) -> tuple[Lane, ...]:
    distinct = {(run.epoch, run.worker): run for run in runs}
    return tuple(_lane(run, mark) for _, run in sorted(distinct.items())[:MAX_LANES])


def _lane(run: WorkerEpoch, mark: Mark) -> Lane:
    batches, position = [], 0
    for number, batch in enumerate(run.sent[:MAX_BATCHES]):
        if batch.keys and None not in batch.keys:
            items = ", ".join(map(str, batch.keys[:_SHOWN_INDICES]))
            if batch.size > _SHOWN_INDICES:
                items += ", …"
        else:
            items = str(position) if batch.size == 1 else f"{position}-{position + batch.size - 1}"
        position += batch.size
        batches.append(Batch(items, mark(run, number)))
    return Lane(run.worker, run.epoch, tuple(batches), max(run.batches - len(batches), 0))


def by_equal_items(runs: list[WorkerEpoch], field: str | None) -> Mark:
    """Mark the batches that hold an item which another worker has sent too, or which has the same ``field``."""

    def digests(items: Iterable[Digests]) -> set[object]:
        return {tuple(item.values()) if field is None else item.get(field) for item in items}

    first = runs[0]
    groups = [digests(batch.items) for batch in first.sent[:MAX_BATCHES]]
    elsewhere = set[object]().union(*(digests(run.items) for run in runs[1:]))

    def mark(run: WorkerEpoch, number: int) -> int | None:
        if run is first:
            return number if groups[number] & elsewhere else None
        own = digests(run.sent[number].items)
        if number < len(groups) and own == groups[number]:
            return number
        return next((group for group, items in enumerate(groups) if items & own), None)

    return mark


def lanes_at_stop(record: Record, culprit: WorkerStop) -> tuple[Lane, ...]:
    """Each worker's lane in the epoch that has failed. One that has died, raised or waits ends at its item."""
    failure = record.failure
    assert failure is not None
    lanes = []
    for stop in sorted(failure.workers, key=lambda stop: stop is not culprit)[:MAX_LANES]:
        worker = stop.at.worker or 0
        run = record.epochs.get((failure.epoch, worker), WorkerEpoch(worker, failure.epoch))
        lane = _lane(replace(run, sent=run.sent[: stop.batches], batches=stop.batches), lambda *_: None)
        if stop.status:
            lane = replace(lane, end="died", last_item=stop.at.item)
        elif failure.how == "raised" and stop is culprit:
            lane = replace(lane, end="raised", last_item=stop.at.item)
        elif failure.how != "raised" and stop.at.phase != "idle":
            lane = replace(lane, end="waits", last_item=stop.at.item)
        lanes.append(lane)
    return tuple(sorted(lanes, key=lambda lane: lane.worker)) if record.epochs or failure.epoch else ()
