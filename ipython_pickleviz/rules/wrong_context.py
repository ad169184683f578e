"""A shared value or lock from the fork context, sent to a spawned worker."""

from __future__ import annotations

from ipython_pickleviz.report.facts import Culprit, Problem
from ipython_pickleviz.rules.rule import Rule, outermost, short_type


def _recognise(culprit: Culprit) -> int | None:
    if "created in a fork context" not in culprit.error:
        return None
    return outermost(culprit, lambda thing: thing.kind == "instance" and thing.type.startswith("multiprocess"))


def _message(problem: Problem) -> str:
    method = problem.site.target
    return f"This {short_type(problem.blamed)} was made in the fork context, but the workers are started by {method}."


RULE = Rule(
    id="wrong-context",
    title="Made for another start method",
    explanation=(
        "A `multiprocessing` lock, value or queue belongs to the context that made it. One from the fork context, "
        "which is the default on Linux before Python 3.14, cannot be handed to a process that is started another way."
    ),
    symptoms=("RuntimeError: A SemLock created in a fork context is being shared with a process in a spawn context",),
    advice=(
        'Make it from the workers\' own context: `multiprocessing.get_context("spawn").Value(...)`, and likewise '
        "`Lock` and `Queue`."
    ),
    recognise=_recognise,
    message=_message,
    whole=True,
)
