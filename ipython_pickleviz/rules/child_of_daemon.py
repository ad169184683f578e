"""A worker that tries to start processes of its own."""

from __future__ import annotations

from collections.abc import Iterator

from ipython_pickleviz.recording.record import Record
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.report.observations import ChildOfDaemon, Whereabouts
from ipython_pickleviz.rules.rule import STOPPED, Rule, worker_of


def _ask(record: Record) -> Iterator[ChildOfDaemon]:
    failure = record.failure
    if failure is not None and failure.mentions("daemonic processes are not allowed to have children"):
        yield ChildOfDaemon(at=failure.due.at if failure.due else Whereabouts(), error=failure.error)


def _message(problem: Problem) -> str:
    at = problem.observed(ChildOfDaemon).at
    on_item = f" on {at.item}" if at.item else ""
    return (
        f"{worker_of(at)} tried to start a process{on_item}, but Python does not let a worker (a daemonic process) "
        "start a process, a pool or workers of its own."
    )


RULE = Rule(
    id="child-of-daemon",
    title="A worker cannot start processes",
    headline=STOPPED,
    explanation=(
        "The workers of a DataLoader or a `multiprocessing.Pool` are ended together with the main process, without "
        "warning. Children of theirs would be left behind, so Python refuses to start any."
    ),
    symptoms=("AssertionError: daemonic processes are not allowed to have children",),
    advice=(
        "Do that work in a plain loop or with threads, since the workers run in parallel already. If a library starts "
        "the processes, give it `n_jobs=1` or `num_workers=0`."
    ),
    observes=ChildOfDaemon,
    ask=_ask,
    message=_message,
)
