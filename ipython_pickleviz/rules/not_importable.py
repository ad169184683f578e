"""A name that a fresh interpreter cannot import."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import paths
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, caused_by, name_of


def _message(problem: Problem) -> str:
    module = (problem.culprit.definition or problem.blamed.definition).module
    if problem.culprit.error.startswith("AttributeError"):
        return f"{name_of(problem)} is in `{module}` here, but not in the fresh copy of it that a worker imports."
    return f"{name_of(problem)} comes from the module `{module}`, which a newly started worker fails to import."


RULE = Rule(
    id="not-importable",
    title="A worker cannot import it",
    headline=PICKLING_FAILS,
    explanation=(
        "A spawned worker imports every module afresh, from the files as they are now. That fails for a module that "
        "was loaded by its path or made at run time, for a name that was added to a module later, and for a file that "
        "has since been broken or has lost the name."
    ),
    symptoms=(
        "ModuleNotFoundError: No module named",
        "AttributeError: Can't get attribute",
        "DataLoader worker exited unexpectedly",
    ),
    advice=(
        "Keep the definition in a file whose folder is on `sys.path`, under the name that it has here, and check that "
        "the file imports in a new interpreter."
    ),
    recognise=caused_by("not-importable"),
    message=_message,
    fixes=(paths.extend_path, paths.load_by_own_name),
)
