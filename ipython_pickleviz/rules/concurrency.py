"""A lock, thread, queue or process."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import groups, sharing
from ipython_pickleviz.report.facts import Culprit, Problem, Thing
from ipython_pickleviz.rules.rule import (
    PICKLING_FAILS,
    Rule,
    is_users,
    library_owner,
    outermost,
    pickler_of,
    raised_in_dump,
    short_type,
)

_KINDS = (
    "_thread.lock",
    "_thread.RLock",
    "_thread._local",
    "_queue.SimpleQueue",
    "queue.Queue",
    "_contextvars.ContextVar",
    "_contextvars.Context",
    "subprocess.Popen",
    "concurrent.futures._base.Executor",
    "concurrent.futures._base.Future",
)
_MODULES = ("threading.", "asyncio.", "_asyncio.", "multiprocessing.", "multiprocess.")


def is_concurrent(thing: Thing) -> bool:
    if thing.kind != "instance":
        return False
    if is_users(thing):  # a process of the user's own class is what is being started, and no culprit in itself
        return thing.is_a("threading.Thread", "threading.local", "_thread._local", "queue.Queue")
    return thing.is_a(*_KINDS) or any(base.startswith(_MODULES) for base in thing.bases)


def _recognise(culprit: Culprit) -> int | None:
    at = outermost(culprit, is_concurrent) if raised_in_dump(culprit) else None
    return None if at is None else library_owner(culprit, at)


def _message(problem: Problem) -> str:
    thing = problem.blamed
    if "inheritance" in problem.culprit.error:
        return (
            f"A {short_type(thing)} of `multiprocessing` can be given to a process only when that starts, and not "
            "later."
        )
    if not is_concurrent(thing):
        inner = short_type(problem.culprit.chain[-1])
        return f"This {short_type(thing)} works with threads or locks (a {inner}), which exist only in this process."
    return f"A {short_type(thing)} works only inside the process that made it, so {pickler_of(problem)} refuses it."


def _special_advice(problem: Problem) -> str:
    if "inheritance" in problem.culprit.error:
        return "Give it to the workers as they start, through `initargs`, or take it from a `multiprocessing.Manager`."
    return "Leave it out of what the worker returns." if problem.culprit.stage == "return" else ""


RULE = Rule(
    id="concurrency",
    title="A lock, thread, queue or process cannot be pickled",
    headline=PICKLING_FAILS,
    explanation=(
        "Locks, threads and thread queues mean something only inside one process. Those of `multiprocessing` can be "
        "handed to a process as it starts, but not sent to one that is running, and a pool, a manager or a process "
        "object cannot be sent at all."
    ),
    symptoms=(
        "TypeError: cannot pickle '_thread.lock' object",
        "cannot pickle '_thread.RLock' object",
        "cannot pickle '_thread._local' object",
        "Lock objects should only be shared between processes through inheritance",
        "pool objects cannot be passed between processes or pickled",
        "Pickling an AuthenticationString object is disallowed for security reasons",
    ),
    advice=(
        "Leave it out in `__getstate__`, and make a new one in `__setstate__`. If the processes really must share it, "
        "take it from a `multiprocessing.Manager`."
    ),
    recognise=_recognise,
    message=_message,
    special_advice=_special_advice,
    fixes=(sharing.use_manager, *groups.REMADE),
    whole=True,
)
