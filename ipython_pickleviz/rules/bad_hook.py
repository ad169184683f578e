"""A pickling hook that hangs, crashes or never ends."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import library, loading
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, caused_by, short_type


def _message(problem: Problem) -> str:
    doing = "loading" if problem.culprit.stage == "load" else "pickling"
    return f"The code for {doing} this {short_type(problem.blamed)} did not finish: {problem.culprit.error}."


RULE = Rule(
    id="bad-hook",
    title="The object's own pickling code hangs or crashes",
    headline=PICKLING_FAILS,
    explanation=(
        "The object's own `__reduce__`, `__getstate__` or `__setstate__` did not come back: it ran past the time "
        "limit, used up the memory, kept yielding, or ended the interpreter. The check contained that; the real call "
        "would not."
    ),
    symptoms=(
        "The kernel appears to have died",
        "DataLoader worker is killed by signal: Segmentation fault",
    ),
    advice="Look at the class's pickling methods. If they are only slow, raise `--timeout`.",
    recognise=caused_by("crashed", "over-limit"),
    message=_message,
    fixes=(loading.guard_getattr, library.subclass),
)
