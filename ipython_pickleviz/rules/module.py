"""A module that is held as a value."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import groups
from ipython_pickleviz.report.facts import Culprit, Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, outermost, pickler_of, raised_in_dump


def _recognise(culprit: Culprit) -> int | None:
    return outermost(culprit, lambda thing: thing.kind == "module") if raised_in_dump(culprit) else None


def _message(problem: Problem) -> str:
    name = problem.blamed.definition.module
    return f"This is the module `{name}` itself, and {pickler_of(problem)} cannot handle it."


RULE = Rule(
    id="module",
    title="A module held as a value",
    headline=PICKLING_FAILS,
    explanation=(
        "pickle does not send modules. dill sends an ordinary one by name, but fails on special ones such as "
        "`torch._dynamo.config`. A module gets into an object as a settings file, a backend, or a default such as "
        "`rng = random`."
    ),
    symptoms=(
        "TypeError: cannot pickle 'module' object",
        "cannot pickle 'ConfigModuleInstance' object",
    ),
    advice=(
        "Import the module where it is used. If you have changed its values, copy those that the workers need into a "
        "`SimpleNamespace`; in place of `random`, keep a `random.Random`."
    ),
    recognise=_recognise,
    message=_message,
    fixes=groups.REMADE,
    whole=True,
)
