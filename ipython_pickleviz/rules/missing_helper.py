"""A repaired notebook without the file that its repair wrote."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import share
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.report.observations import HelperMissing
from ipython_pickleviz.rules.rule import Rule


def _message(problem: Problem) -> str:
    if problem.severity == "error":
        return (
            "The notebook imports `share_with_workers.py`, which lets workers use its classes and functions, and "
            "Python cannot find that file."
        )
    return "`share_with_workers.py` has gone since the notebook imported it, so that import will fail after a restart."


RULE = Rule(
    id="missing-helper",
    title="share_with_workers.py is missing",
    headline="A file is missing",
    explanation=(
        "A repair writes `share_with_workers.py` beside the notebook. A notebook that is moved, uploaded or committed "
        "without it fails at the line that imports it."
    ),
    symptoms=("ModuleNotFoundError: No module named 'share_with_workers'",),
    advice="Keep `share_with_workers.py` in the notebook's folder.",
    observes=HelperMissing,
    message=_message,
    fixes=(share.write_helper,),
)
