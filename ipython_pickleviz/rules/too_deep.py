"""Nesting deeper than a pickler's stack."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import loading
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, caused_by, short_type


def _message(problem: Problem) -> str:
    return f"From this {short_type(problem.blamed)} on, objects hold one another too deeply to be pickled."


RULE = Rule(
    id="too-deep",
    title="Nested too deeply",
    headline=PICKLING_FAILS,
    explanation=(
        "Picklers recurse, and each level of a linked list or tree costs several frames. A few hundred levels are "
        "enough on Python 3.10 and 3.11. Densely linked graphs get there too, since the pickler follows one edge "
        "after another."
    ),
    symptoms=(
        "RecursionError: maximum recursion depth exceeded while pickling an object",
        "maximum recursion depth exceeded while calling a Python object",
    ),
    advice=(
        "Store the nodes in a flat list and link them by index, or flatten them in `__getstate__`. For dill, and for "
        "pickle before Python 3.12, `sys.setrecursionlimit(20_000)` makes room for a few thousand levels."
    ),
    recognise=caused_by("too-deep"),
    message=_message,
    fixes=(loading.guard_getattr, loading.plain_string),
)
