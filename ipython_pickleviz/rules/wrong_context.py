"""A shared value or lock from the fork context, sent to a spawned worker."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import sharing
from ipython_pickleviz.report.facts import Culprit, Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, outermost, short_type


def _recognise(culprit: Culprit) -> int | None:
    if "created in a fork context" not in culprit.error:
        return None
    return outermost(culprit, lambda thing: thing.kind == "instance" and thing.type.startswith("multiprocess"))


def _message(problem: Problem) -> str:
    method = problem.site.target
    text = (
        f"This {short_type(problem.blamed)} was made for workers started by fork, but the workers are started by "
        f"{method}."
    )
    return text if problem.culprit.certain else f"{text} This Python sends it, and a worker that uses it crashes."


RULE = Rule(
    id="wrong-context",
    title="Made for another start method",
    headline=PICKLING_FAILS,
    explanation=(
        "A `multiprocessing` lock, value or queue belongs to the context that made it. One from the fork context, "
        "which is the default on Linux before Python 3.14, cannot be handed to a process that is started another way. "
        "Python before 3.11.5 does not refuse it, and the worker crashes if it uses it. There the finding is a warning."
    ),
    symptoms=("RuntimeError: A SemLock created in a fork context is being shared with a process in a spawn context",),
    advice=(
        'Make it from the workers\' own context: `multiprocessing.get_context("spawn").Value(...)`, and likewise '
        "`Lock` and `Queue`."
    ),
    recognise=_recognise,
    message=_message,
    fixes=(sharing.use_workers_context, sharing.use_manager),
    whole=True,
)
