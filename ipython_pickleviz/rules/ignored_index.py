"""A map-style dataset that keeps a position of its own."""

from __future__ import annotations

from collections.abc import Iterator

from ipython_pickleviz.recording.record import Record, WorkerEpoch, name_in
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.report.observations import CursorIgnoresIndex, Route
from ipython_pickleviz.rules import generators, repeats
from ipython_pickleviz.rules.lanes import by_equal_items, lanes_of
from ipython_pickleviz.rules.rule import COPIES_APART, Rule

_CURSORS = ("value", "iterator", "container", "handles", "other")
"""The kinds of state that can be a position, the likeliest first."""


def _ask(record: Record) -> Iterator[CursorIgnoresIndex]:
    for one, other in () if record.is_stream else record.worker_pairs():
        if one.first_keys == other.first_keys or (cursor := _cursor(record, one)) is None:
            continue
        field = None
        if not repeats.are_in_step(repeats.whole_items(one), repeats.whole_items(other), all_distinct=True):
            field = next(iter(repeats.fields_in_step(one, other, all_distinct=True)), None)
            if field is None:
                continue
        runs = [run for _, run in sorted(record.epochs.items()) if run.epoch == one.epoch and run.sent]
        yield CursorIgnoresIndex(route=cursor, lanes=lanes_of(runs, by_equal_items(runs, field)))
        return


def _cursor(record: Record, run: WorkerEpoch) -> Route | None:
    """State that fetching has moved, and that the code reads. How far a generator function has got cannot be seen."""
    if any(generators.across_workers(record, route) for route in run.changes()):
        return None  # The items are the same because they are drawn alike.
    last = run.at_end or run.after_first_batch
    moved = [*run.changes(), *(route for route, state in last.items() if state.kind == "iterator")]
    read = [route for route in moved if last[route].kind in _CURSORS and name_in(route) not in record.code.collects]
    return min(read, key=lambda route: _CURSORS.index(last[route].kind), default=None)


def _message(problem: Problem) -> str:
    return (
        "Two workers were asked for different indices, and sent the same items. The dataset picks its item by "
        f"`{problem.blamed.path}` and not by the index, and each worker moves its own copy of that from the start."
    )


RULE = Rule(
    id="ignored-index",
    title="The dataset ignores the index",
    headline=COPIES_APART,
    explanation=(
        "A `__getitem__` that takes the next row from a counter, an iterator or a file works with `num_workers=0`. "
        "With workers, each has its own counter, so all send the first rows and none reaches the last."
    ),
    symptoms=("Some rows come several times and others never, but only with num_workers > 1",),
    advice=(
        "Let `__getitem__` find its row from the index alone. If the rows can only be read in order, write an "
        "`IterableDataset` that takes its worker's share."
    ),
    observes=CursorIgnoresIndex,
    ask=_ask,
    message=_message,
)
