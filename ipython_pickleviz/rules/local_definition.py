"""A function or class that is defined inside a function."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import groups, local, share
from ipython_pickleviz.report.facts import Culprit, Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, last_if, name_of, raised_in_dump


def _recognise(culprit: Culprit) -> int | None:
    definition = culprit.definition
    if definition is None or "<locals>" not in definition.qualname:
        return None
    return last_if(culprit, raised_in_dump(culprit) and definition.origin != "stdlib")  # that, nobody can move


def _message(problem: Problem) -> str:
    definition = problem.culprit.definition or problem.blamed.definition
    outer = definition.qualname.rpartition(".<locals>.")[0]
    return f"{name_of(problem)} is defined inside `{outer}`, so it has no name that a worker could import."


RULE = Rule(
    id="local-definition",
    title="Defined inside a function",
    headline=PICKLING_FAILS,
    explanation=(
        "A function or class that is defined inside another function exists only once that function has run, and "
        "under no name that can be imported. Closures, decorators without `functools.wraps` and classes made by a "
        "factory are all of this kind."
    ),
    symptoms=(
        "Can't pickle local object 'make_collate.<locals>.pad_batch'",
        "Can't get local object",
    ),
    advice=(
        "Move the definition to the top level of a module. Pass what it takes from the enclosing function as "
        "arguments, with `functools.partial` or through `__init__`."
    ),
    recognise=_recognise,
    message=_message,
    fixes=(
        share.share_definition,
        local.wrap_decorated,
        local.lift_definition,
        *groups.NAMED,
        *groups.REMADE,
        share.share_anyway,
    ),
)
