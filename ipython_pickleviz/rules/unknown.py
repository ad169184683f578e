"""The fallback for a failure that no other rule knows."""

from __future__ import annotations

from ipython_pickleviz.report.facts import Culprit, Problem
from ipython_pickleviz.rules.rule import Rule, is_users, library_owner, pickler_of, short_type


def _recognise(culprit: Culprit) -> int | None:
    last = len(culprit.chain) - 1
    return last if is_users(culprit.chain[last]) else library_owner(culprit, last)


def _message(problem: Problem) -> str:
    return (
        f"This {short_type(problem.blamed)} makes {pickler_of(problem)} fail, for a reason that no rule knows. "
        f"The error is: {problem.culprit.error}"
    )


RULE = Rule(
    id="unknown",
    title="It cannot be pickled",
    explanation=(
        "The pickler failed on this object, for a reason that no rule recognises. Usually it is a type from a C "
        "extension that wraps native state, a weak reference, or a class whose own `__getstate__` or `__reduce__` "
        "raises. The report gives the library's own message."
    ),
    symptoms=(
        "TypeError: cannot pickle '...' object",
        "ctypes objects containing pointers cannot be pickled",
        "no default __reduce__ due to non-trivial __cinit__",
    ),
    advice=(
        "If the workers need it, build it there from values that can be pickled. If they do not, leave it out in "
        "`__getstate__`."
    ),
    recognise=_recognise,
    message=_message,
)
