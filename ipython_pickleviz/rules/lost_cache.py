"""A cache that each worker fills anew in every epoch."""

from __future__ import annotations

from collections.abc import Iterator

from ipython_pickleviz.recording.record import Record, WorkerEpoch, name_in
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.report.observations import CacheLost, Route
from ipython_pickleviz.rules.rule import COPIES_APART, Rule


def _ask(record: Record) -> Iterator[CacheLost]:
    if record.is_stream or (pair := next(record.epoch_pairs(), None)) is None:
        return
    for route in pair[1].changes():
        is_kept_to_be_read = name_in(route) in record.code.caches
        if all(_grows(run, route, is_kept_to_be_read) for run in pair):
            yield CacheLost(route=route)


def _grows(run: WorkerEpoch, route: Route, is_kept_to_be_read: bool) -> bool:
    start, end = run.at_start.get(route), run.at_end.get(route)
    if start is None or end is None or end.length <= start.length:
        return False
    return end.kind == "cache" or (end.kind == "container" and is_kept_to_be_read)


def _message(problem: Problem) -> str:
    return (
        f"The cache `{problem.blamed.path}` is lost after each epoch, with the workers that filled it; "
        "`persistent_workers=True` would keep it"
    )


RULE = Rule(
    id="lost-cache",
    title="A cache is lost after each epoch",
    headline=COPIES_APART,
    explanation=(
        "Each worker fills its own copy of a cache, and the copy ends with the epoch. The data is right, so this is "
        "only a note in the report, and not a warning."
    ),
    symptoms=("The second epoch is no faster than the first, although the dataset caches its items",),
    advice="Set `persistent_workers=True`, or fill the cache in the main process before the workers start.",
    observes=CacheLost,
    ask=_ask,
    message=_message,
    is_remark=True,
)
