"""What workers write into their own copy, and the main process then lacks."""

from __future__ import annotations

from collections.abc import Iterator

from ipython_pickleviz.recording.record import Record, name_in
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.report.observations import Route, WritesLost
from ipython_pickleviz.rules import repeats
from ipython_pickleviz.rules.rule import COPIES_APART, Rule


def _ask(record: Record) -> Iterator[WritesLost]:
    writers: dict[Route, set[int]] = {}
    for run in record.epochs.values():
        last = run.at_end or run.after_first_batch
        for route in run.changes():
            is_data = last[route].kind in ("value", "container") and route in run.at_start
            if is_data and name_in(route) in record.code.collects:
                writers.setdefault(route, set()).add(run.worker)
    for route, workers in writers.items():
        if not any(route[:length] in writers for length in range(len(route))):
            yield WritesLost(tuple(sorted(workers)), route=route)
    for route in _counts_of_passes(record):
        if route not in writers:
            yield WritesLost((0,), repeats_epoch=True, route=route)


def _counts_of_passes(record: Record) -> Iterator[Route]:
    """A stream that does ``self.epoch += 1`` as it begins, to shuffle anew, sends the same order in every epoch."""
    if not record.is_stream or (pair := next(record.epoch_pairs(), None)) is None:
        return
    one, other = pair
    if one.batches < 2 or not repeats.are_in_step(*map(repeats.whole_items, pair), all_distinct=False):
        return
    for route in one.changes():
        start, first = one.at_start.get(route), one.after_first_batch.get(route)
        is_counted_once = first != start and first == one.at_end.get(route) and name_in(route) in record.code.counts
        if start is not None and start.kind == "value" and start == other.at_start.get(route) and is_counted_once:
            yield route


def _message(problem: Problem) -> str:
    if problem.observed(WritesLost).repeats_epoch:
        return (
            f"Each worker counts up its own copy of `{problem.blamed.path}`, and the next epoch's workers start from "
            "the old number again. Two epochs sent the same items in the same order."
        )
    workers = problem.observed(WritesLost).workers
    who = (
        f"Worker {workers[0]} wrote to its own copy"
        if len(workers) == 1
        else f"{len(workers)} workers wrote to their own copies"
    )
    return (
        f"{who} of `{problem.blamed.path}`. Only the items come back from a worker, so the main process never sees "
        "the change."
    )


def _advice(problem: Problem) -> str:
    if problem.observed(WritesLost).repeats_epoch:
        return "Set the number in the main process, with a `set_epoch` that the training loop calls before each epoch."
    return ""


RULE = Rule(
    id="lost-writes",
    title="A change made in a worker does not reach the main process",
    headline=COPIES_APART,
    explanation=(
        "A list of skipped files or a counter that `__getitem__` fills works with `num_workers=0`. With workers, each "
        "fills its own copy, which ends with the worker. A file that each worker opens on first use is right, and is "
        "not reported."
    ),
    symptoms=("An attribute that __getitem__ changes stays empty in the main process",),
    advice=(
        "Return the information as part of the item, and collect it in the training loop. Or write it to a "
        "`multiprocessing.Manager().list()`, a tensor in shared memory or a log."
    ),
    observes=WritesLost,
    ask=_ask,
    message=_message,
    special_advice=_advice,
)
