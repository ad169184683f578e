"""Millions of small Python objects."""

from __future__ import annotations

from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, caused_by, short_type


def _message(problem: Problem) -> str:
    millions = problem.culprit.details.count / 1e6
    return (
        f"This {short_type(problem.blamed)} holds most of about {millions:.1f} million Python objects, of which each "
        "worker ends up with its own copy, even when it is forked."
    )


RULE = Rule(
    id="many-objects",
    title="Millions of small objects",
    headline=PICKLING_FAILS,
    explanation=(
        "Reading a Python object changes its reference count. So each forked worker ends up with a copy of every page "
        "that holds such objects, and memory grows through the epoch like a leak. Under spawn they are all pickled "
        "for each worker."
    ),
    symptoms=(
        "Memory grows during the epoch when num_workers > 0",
        "DataLoader worker is killed by signal: Killed",
    ),
    advice=(
        "Hold the records in a few NumPy arrays, tensors or an Arrow table, and make Python objects only for the item "
        "that is asked for."
    ),
    recognise=caused_by("many-objects"),
    message=_message,
)
