"""Items that a real worker makes otherwise than this process."""

from __future__ import annotations

from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.report.observations import DifferentItems
from ipython_pickleviz.rules.rule import NOT_THE_SAME, Rule, short_type


def _message(problem: Problem) -> str:
    subject = f"`{problem.blamed.path}`" if problem.blamed.kind == "function" else f"This {short_type(problem.blamed)}"
    return f"{subject} does not give the same data: {problem.observed(DifferentItems).where}."


RULE = Rule(
    id="different-data",
    title="A worker gives other data",
    headline=NOT_THE_SAME,
    explanation=(
        "`--compare` or `--fix` made the same items or tasks, from the same random numbers, in real workers and in "
        "your process, and they differ. Each worker has its own copy of a file position or a counter. A spawned one "
        "also lacks the settings that you have made in a library, and has another `hash()` and order of sets."
    ),
    symptoms=("The results differ between Linux and macOS", "The train and test split changes from epoch to epoch"),
    advice="Fix the likely cause that the message names, and run `--compare` again.",
    observes=DifferentItems,
    message=_message,
)
