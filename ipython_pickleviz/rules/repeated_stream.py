"""An IterableDataset that every worker yields whole."""

from __future__ import annotations

from collections.abc import Iterator

from ipython_pickleviz.recording.record import Record, WorkerEpoch
from ipython_pickleviz.repair.fixes.streams import split_stream
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.report.observations import StreamRepeats
from ipython_pickleviz.rules import generators, repeats
from ipython_pickleviz.rules.lanes import by_equal_items, lanes_of
from ipython_pickleviz.rules.rule import COPIES_APART, Rule, short_type


def _ask(record: Record) -> Iterator[StreamRepeats]:
    for one, other in record.worker_pairs() if record.is_stream else ():
        if (repeat := _repeat(record, one, other)) is not None:
            runs = [run for _, run in sorted(record.epochs.items()) if run.epoch == one.epoch and run.sent]
            same_order, field = repeat
            lanes = lanes_of(runs, by_equal_items(runs, field))
            yield StreamRepeats(len(runs), same_order, route=record.source, lanes=lanes)
            return


def _repeat(record: Record, one: WorkerEpoch, other: WorkerEpoch) -> tuple[bool, str | None] | None:
    """Whether the two send their items in the same order, and the field that shows it if the whole item does not."""
    may_split = "get_worker_info" in record.code.mentions
    have_ended = one.exhausted and other.exhausted and one.batches == other.batches
    ours, theirs = repeats.whole_items(one), repeats.whole_items(other)
    if repeats.are_in_step(ours, theirs, all_distinct=may_split):
        is_drawn = any(generators.across_workers(record, route) for route in one.changes())
        # An endless stream of random items has nothing to split. Its generator is the cause.
        return None if is_drawn and not have_ended and not record.has_length else (True, None)
    # Each worker may well go through an endless stream in an order of its own.
    if not have_ended and not record.has_length and (may_split or record.code.may_be_endless):
        return None
    if repeats.overlap(ours, theirs, are_complete=have_ended and one.batches == len(one.sent)):
        return False, None
    field = None if may_split else repeats.field_in_step(one, other, all_distinct=False)
    return None if field is None else (True, field)


def _message(problem: Problem) -> str:
    seen = problem.observed(StreamRepeats)
    order = "" if seen.same_order else ", each in an order of its own"
    times = "twice" if seen.workers == 2 else f"{seen.workers} times"
    return (
        f"The {seen.workers} workers sent the same items{order}. Each goes through its own copy of this "
        f"{short_type(problem.blamed)} from the start, so an epoch holds every item {times}."
    )


RULE = Rule(
    id="repeated-stream",
    title="Every worker yields the whole stream",
    headline=COPIES_APART,
    explanation=(
        "A loader hands out the indices of a map-style dataset, but it cannot split an `IterableDataset`. Unless "
        "`__iter__` takes only its worker's share, every item arrives once for each worker. A shuffle buffer hides "
        "that."
    ),
    symptoms=("An epoch has num_workers times as many batches as it should", "The same batch comes twice in a row"),
    advice=(
        "In `__iter__`, call `torch.utils.data.get_worker_info()`, and take only the files or rows whose number "
        "modulo `num_workers` is the worker's `id`. Do that before you shuffle."
    ),
    observes=StreamRepeats,
    ask=_ask,
    message=_message,
    fixes=(split_stream,),
)
