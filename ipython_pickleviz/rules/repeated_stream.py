"""An IterableDataset that every worker yields whole."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ipython_pickleviz.recording.record import Record, WorkerEpoch
from ipython_pickleviz.repair.fixes.streams import split_stream
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.report.observations import StreamRepeats
from ipython_pickleviz.rules import generators, repeats
from ipython_pickleviz.rules.lanes import by_equal_items, lanes_of
from ipython_pickleviz.rules.rule import COPIES_APART, Rule, short_type

_SAMPLING = {"sample", "choice", "choices"}


def _ask(record: Record) -> Iterator[StreamRepeats]:
    for one, other in record.worker_pairs() if record.is_stream else ():
        if (seen := _repeat(record, one, other)) is not None:
            runs = [run for _, run in sorted(record.epochs.items()) if run.epoch == one.epoch and run.sent]
            lanes = lanes_of(runs, by_equal_items(runs, seen.field))
            yield replace(seen, workers=len(runs), route=record.source, lanes=lanes)
            return


def _repeat(record: Record, one: WorkerEpoch, other: WorkerEpoch) -> StreamRepeats | None:
    is_split = "get_worker_info" in record.code.mentions
    have_ended = one.exhausted and other.exhausted and one.batches == other.batches
    has_an_end = have_ended or record.has_length
    ours, theirs = repeats.whole_items(one), repeats.whole_items(other)
    if repeats.are_in_step(ours, theirs, all_distinct=is_split):
        is_drawn = any(generators.across_workers(record, route) for route in one.changes())
        # An endless stream of random items has nothing to split. Its generator is the cause.
        return None if is_drawn and not has_an_end else StreamRepeats(2, same_order=True)
    # Each worker may well go through an endless stream in an order of its own, or draw a sample of its own.
    if not has_an_end and (is_split or record.code.may_be_endless):
        return None
    is_whole = have_ended and len(ours) == one.item_count and repeats.are_the_same_set(ours, theirs)
    may_be_a_sample = not _SAMPLING.isdisjoint(record.code.mentions)
    if is_whole or (repeats.overlap(ours, theirs) and not may_be_a_sample):
        return StreamRepeats(2, same_order=False, is_split=is_split and not is_whole)
    fields = [] if is_split else repeats.fields_in_step(one, other, all_distinct=False)
    field = next((field for field in fields if not repeats.only_counts(one, field)), None)
    return None if field is None else StreamRepeats(2, same_order=True, field=field)


def _message(problem: Problem) -> str:
    seen = problem.observed(StreamRepeats)
    if seen.is_split:
        return (
            "The workers sent many of the same items. If each shuffles in an order of its own and then takes its "
            "share, some items arrive twice and others never."
        )
    what = "the same items" if seen.field is None else f"items with the same `{seen.field}`"
    order = "" if seen.same_order else ", each in an order of its own"
    times = "twice" if seen.workers == 2 else f"{seen.workers} times"
    return (
        f"The {seen.workers} workers sent {what}{order}. Each goes through its own copy of this "
        f"{short_type(problem.blamed)} from the start, so an epoch holds every item {times}."
    )


RULE = Rule(
    id="repeated-stream",
    title="Workers yield the same items of a stream",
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
