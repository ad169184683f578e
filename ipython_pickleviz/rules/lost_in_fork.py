"""A forked worker that waits for a lock or a thread of the main process."""

from __future__ import annotations

import linecache
import os
import re
from collections.abc import Iterator
from dataclasses import replace

from ipython_pickleviz.objects import origins
from ipython_pickleviz.recording.record import Record, name_in
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.report.observations import Frame, LostInFork
from ipython_pickleviz.rules.lanes import lanes_at_stop
from ipython_pickleviz.rules.rule import STOPPED, Rule, worker_of

_LINES_ABOVE = 3


def _ask(record: Record) -> Iterator[LostInFork]:
    failure = record.failure
    if failure is None or failure.how == "raised" or not record.is_forked or (due := failure.due) is None:
        return
    if not due.at.stack or due.at.phase == "idle" or (failure.how == "interrupt" and failure.seconds < 1):
        return
    seen = LostInFork("lock", at=due.at, error=failure.error, lanes=lanes_at_stop(record, due))
    innermost = due.at.stack[0]
    for route in due.held_locks:
        if name_in(route) in _words(innermost, 0):
            yield replace(seen, route=route)
    if os.path.basename(innermost.file) == "threading.py":  # A queue, a future and an event all wait there.
        own = next((frame for frame in due.at.stack if origins.file_origin(frame.file) == "user"), innermost)
        words = _words(own, _LINES_ABOVE)
        for route, what, name in sorted(failure.threads, key=lambda thread: name_in(thread[0]) not in words):
            yield replace(seen, what=what, name=name, route=route)


def _words(frame: Frame, lines_above: int) -> set[str]:
    lines = linecache.getlines(frame.file)[max(frame.line - 1 - lines_above, 0) : frame.line]
    return set(re.findall(r"\w+", "".join(lines)))


def _message(problem: Problem) -> str:
    lost, path = problem.observed(LostInFork), problem.blamed.path
    waits = f"{worker_of(lost.at)} waits on {lost.at.item}" if lost.at.item else f"{worker_of(lost.at)} waits"
    if lost.what == "lock":
        return (
            f"{waits} for the lock `{path}`. That was held when the worker was forked, so the worker's copy is held "
            "too, and nothing there will ever release it."
        )
    needs = "is an event loop that runs in" if lost.what == "event loop" else "relies on"
    return (
        f"{waits} for another thread. `{path}` {needs} the thread {lost.name!r} of the main process, and a fork copies "
        "no thread but the one that calls it."
    )


RULE = Rule(
    id="lost-in-fork",
    title="A worker waits for a lock or thread of the main process",
    headline=STOPPED,
    explanation=(
        "A fork copies all objects, but only one thread. A lock that another thread held at that moment stays locked "
        "in the worker. A thread pool, a queue that a thread fills, or an event loop looks alive there, and never "
        "does anything."
    ),
    symptoms=("The DataLoader hangs at its first batch, or now and then at the start of an epoch",),
    advice=(
        "Make it anew in each worker: in a `worker_init_fn`, or on first use when `os.getpid()` has changed. Or start "
        'the workers with `multiprocessing_context="spawn"`, and check that with `--target spawn`.'
    ),
    observes=LostInFork,
    ask=_ask,
    message=_message,
)
