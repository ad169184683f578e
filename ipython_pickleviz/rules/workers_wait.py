"""A loader that waits for a batch, and where each worker is meanwhile."""

from __future__ import annotations

from collections.abc import Iterator

from ipython_pickleviz.recording.record import Record
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.report.observations import WorkersWait
from ipython_pickleviz.rules.lanes import lanes_at_stop
from ipython_pickleviz.rules.rule import STOPPED, Rule

_WORTH_SAYING = 1.0
"""Seconds. An interrupt may just as well meet a healthy loader between two batches."""


def _ask(record: Record) -> Iterator[WorkersWait]:
    failure = record.failure
    if failure is None or failure.how == "raised" or (due := failure.due) is None:
        return
    if failure.how == "interrupt" and failure.seconds < _WORTH_SAYING:
        return
    yield WorkersWait(
        failure.seconds,
        failure.how,
        tuple(stop.at for stop in failure.workers if stop is not due),
        at=due.at,
        severity="error" if failure.how == "timeout" else "warning",
        error=due.error or failure.error,
        lanes=lanes_at_stop(record, due),
    )


def _message(problem: Problem) -> str:
    wait = problem.observed(WorkersWait)
    if not problem.site.does.fetches_items:
        after = f" after {wait.seconds:g} s" if wait.seconds else ""
        return f"The wait for a result of `{problem.site.label}` timed out{after}."
    batch = f"{wait.seconds:.0f} s for a batch from worker {wait.at.worker}"
    if wait.ended_by == "late":
        return f"The {problem.site.label} has waited {batch}, and goes on waiting."
    if wait.ended_by == "interrupt":
        return f"When you interrupted it, the loader had waited {batch}."
    return f"The loader gave up after it had waited {batch}."


RULE = Rule(
    id="workers-wait",
    title="A worker keeps the program waiting",
    headline=STOPPED,
    explanation=(
        "Batches arrive in order, so one worker that hangs on one item stops the whole loader. After `--timeout` "
        "seconds with no batch, a check says at once where each worker is, and lets the loader go on waiting. It is a "
        "finding only if the loader's own `timeout` runs out, or you interrupt it."
    ),
    symptoms=("DataLoader timed out after 60 seconds", "Training hangs, and works with num_workers=0"),
    advice=(
        "Look at the line on which that worker is waiting, and load its item by itself. Give reads and requests a "
        "time limit of their own. If the item is merely slow, raise the `timeout`."
    ),
    observes=WorkersWait,
    ask=_ask,
    message=_message,
)
