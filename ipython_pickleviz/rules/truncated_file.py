"""A file that dill would empty."""

from __future__ import annotations

from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, caused_by


def _message(problem: Problem) -> str:
    return "dill opens this file again in mode `w` wherever it is loaded, which erases what has been written to it."


RULE = Rule(
    id="truncated-file",
    title="Loading would empty this file",
    headline=PICKLING_FAILS,
    explanation=(
        "dill sends an open file as its name and mode, and the worker opens it again. For mode `w` that empties the "
        "file, even if it has been closed since."
    ),
    symptoms=("The log file is empty after map(num_proc=...)",),
    advice="Pass the file's name and open it for appending in the function, so that the function uses only the path.",
    recognise=caused_by("truncates"),
    message=_message,
)
