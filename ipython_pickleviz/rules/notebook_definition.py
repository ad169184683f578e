"""A class or function of `__main__`, which the worker's `__main__` lacks."""

from __future__ import annotations

import re

from ipython_pickleviz.repair.fixes import importable, share
from ipython_pickleviz.report.facts import Culprit, Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, last_if, name_of

_HIDDEN = re.compile(
    r"Can't get attribute '([^']+)' on <module '__main__'|module '__main__' has no attribute '([^']+)'"
)


def _recognise(culprit: Culprit) -> int | None:
    return last_if(
        culprit, culprit.cause == "main-name" or (culprit.cause == "raised" and _HIDDEN.search(culprit.error))
    )


def _message(problem: Problem) -> str:
    culprit = problem.culprit
    if culprit.cause == "raised" and (hidden := _HIDDEN.search(culprit.error)):
        name = hidden[1] or hidden[2]
        return f"This object's own pickling refers to `{name}` in `__main__`, which the loading process does not have."
    if problem.site.target == "fork" and problem.site.action == "send":
        return f"{name_of(problem)} was defined after the pool had forked its workers, so they do not have it."
    if (culprit.definition or problem.blamed.definition).origin == "script":
        return f"{name_of(problem)} is defined under the script's `__main__` guard, which a new worker does not run."
    return f"{name_of(problem)} is defined in a cell, and a worker that is started anew cannot import from a notebook."


def _special_advice(problem: Problem) -> str:
    if problem.site.target == "fork" and problem.site.action == "send":
        return "Define it before the pool is made, or make the pool again."
    in_script = (problem.culprit.definition or problem.blamed.definition).origin == "script"
    return "Move the definition above the guard, or into a module." if in_script else ""


RULE = Rule(
    id="notebook-definition",
    title="Defined where workers cannot import it",
    headline=PICKLING_FAILS,
    explanation=(
        "A class or function from a cell pickles without complaint, as the name `__main__.Name`. But a spawned worker "
        "has a `__main__` of its own, which is empty, so the load fails there and all that you see is a dead worker, "
        'or a hang. The same goes for a definition under a script\'s `if __name__ == "__main__":`, and for one that '
        "is made after a pool was forked."
    ),
    symptoms=(
        "DataLoader worker (pid(s) 1234) exited unexpectedly",
        "AttributeError: Can't get attribute 'MyDataset' on <module '__main__' (built-in)>",
        "BrokenProcessPool: A process in the process pool was terminated abruptly",
        "ProcessExitedException: process 0 terminated with exit code 1",
    ),
    advice=(
        "Send its code to each worker with `share_with_workers`, or move it, with the imports and helpers that it "
        "needs, into a `.py` file."
    ),
    recognise=_recognise,
    message=_message,
    special_advice=_special_advice,
    fixes=(share.share_definition, importable.move_to_module, share.share_anyway),
)
