"""A stream of which the record cannot tell whether its workers repeat each other."""

from __future__ import annotations

from collections.abc import Iterator

from ipython_pickleviz.recording.record import Record
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.report.observations import StreamNotJudged
from ipython_pickleviz.rules import repeated_stream, repeats
from ipython_pickleviz.rules.rule import COPIES_APART, Rule


def _ask(record: Record) -> Iterator[StreamNotJudged]:
    if not record.is_stream or any(repeated_stream.RULE.ask(record)):
        return
    for one, other in record.worker_pairs():
        ours, theirs = repeats.whole_items(one), repeats.whole_items(other)
        if not ours:
            yield StreamNotJudged("unreadable", route=record.source)
        elif repeats.overlap(ours, theirs):
            yield StreamNotJudged("overlaps", route=record.source)
        elif "get_worker_info" not in record.code.mentions and repeats.fields_in_step(one, other, all_distinct=False):
            yield StreamNotJudged("counts", route=record.source)
        return


def _message(problem: Problem) -> str:
    path = problem.blamed.path
    return {
        "overlaps": (
            f"The workers of `{path}` sent some of the same items, which is right only if the stream is endless or a "
            "random sample"
        ),
        "counts": (
            f"The workers of `{path}` count through the same numbers and draw the rest at random; if those numbers "
            "stand for rows, each row arrives once for each worker"
        ),
        "unreadable": (
            f"The items of `{path}` hold objects that cannot be compared, so a stream that repeats would not show"
        ),
    }[problem.observed(StreamNotJudged).why]


RULE = Rule(
    id="stream-not-judged",
    title="A stream may be repeated",
    headline=COPIES_APART,
    explanation=(
        "Workers may each go through an endless stream in an order of their own, so shared items prove nothing until "
        "the stream ends. Nor does a counter beside random values. And items that hold a library's objects, such as "
        "PIL images, cannot be compared at all. This is only a note in the report, and not a warning."
    ),
    symptoms=("An epoch has more batches with workers than without",),
    advice="Count the items of one epoch with and without workers. The two numbers should be equal.",
    observes=StreamNotJudged,
    ask=_ask,
    message=_message,
    is_remark=True,
)
