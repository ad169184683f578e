"""A script that starts workers under no `__main__` guard."""

from __future__ import annotations

import os

from ipython_pickleviz.repair.fixes import guard
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.rules.rule import NOT_THE_SAME, Rule, caused_by


def _message(problem: Problem) -> str:
    place = (problem.culprit.definition or problem.blamed.definition).place
    assert place is not None
    return (
        f'Line {place.line} of `{os.path.basename(place.file)}` starts workers outside `if __name__ == "__main__":`, '
        "so a spawned worker, which runs the script again, gets to that line and dies."
    )


RULE = Rule(
    id="main-guard",
    title="Workers are started with no main guard",
    headline=NOT_THE_SAME,
    explanation=(
        "A worker that is started by spawn or forkserver first runs your script again, under another name than "
        "`__main__`. If the top of the script starts workers, itself or through a function, each worker tries to start "
        "its own. A loader then dies, and a pool starts new workers for ever."
    ),
    symptoms=(
        "RuntimeError: An attempt has been made to start a new process before the current process has finished its "
        "bootstrapping phase",
        "The script prints everything several times",
    ),
    advice='Put the statements that do the work under `if __name__ == "__main__":`, and keep the definitions above it.',
    recognise=caused_by("no-main-guard"),
    message=_message,
    fixes=(guard.add_guard,),
)
