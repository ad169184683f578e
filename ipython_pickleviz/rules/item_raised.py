"""An exception in the user's code for one item."""

from __future__ import annotations

from collections.abc import Iterator

from ipython_pickleviz.recording.record import Record
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.report.observations import ItemRaised
from ipython_pickleviz.rules.lanes import lanes_at_stop
from ipython_pickleviz.rules.rule import STOPPED, Rule, worker_of


def _ask(record: Record) -> Iterator[ItemRaised]:
    failure = record.failure
    if failure is not None and failure.how == "raised" and (stop := failure.due) is not None:
        route = ("worker_init_fn",) if stop.at.phase == "starting" and record.has_init_fn else ("dataset",)
        yield ItemRaised(at=stop.at, error=stop.error, route=route, lanes=lanes_at_stop(record, stop))


def _message(problem: Problem) -> str:
    raised = problem.observed(ItemRaised)
    kind, _, text = raised.error.partition(":")
    kind, end = kind or "an exception", f": {text.strip().rstrip('.')}." if text.strip() else "."
    if raised.at.phase == "starting":
        return f"{worker_of(raised.at)} raised {kind} while it was starting, before it fetched any item{end}"
    if kind == "StopIteration" and problem.site.does.fetches_items:
        return f"StopIteration was raised on {raised.at.item}. A `for` loop takes that for the end of the epoch."
    if raised.at.worker is None:
        return f"{kind} was raised on {raised.at.item}{end}"
    return f"{worker_of(raised.at)} raised {kind} on {raised.at.item}{end}"


def _advice(problem: Problem) -> str:
    if problem.observed(ItemRaised).at.phase == "starting":
        return "Look at that line: it runs in `worker_init_fn`, or as the stream's `__iter__` is called."
    if not problem.site.does.fetches_items:
        return "Call the function on that input by itself to see the error again. Then repair it, or leave it out."
    return ""


RULE = Rule(
    id="item-raised",
    title="Your code raises an exception",
    headline=STOPPED,
    explanation=(
        "The exception reaches your program with the worker's traceback, but not with the index. With a shuffled "
        "loader, the same item then fails at another step in every run."
    ),
    symptoms=("Caught OSError in DataLoader worker process 0", "OSError: image file is truncated"),
    advice="Load that item by itself to see the error again. Then repair the item, or leave it out of the dataset.",
    observes=ItemRaised,
    ask=_ask,
    message=_message,
    special_advice=_advice,
)
