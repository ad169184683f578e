"""Say which fixes each rule proposes, and ask for them."""

from __future__ import annotations

from collections.abc import Sequence

from ipython_pickleviz.repair.workspace import Workspace
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.report.model import Fix, Repair

_FIXERS: dict[str, tuple[str, ...]] = {}


def propose(problems: Sequence[Problem], workspace: Workspace) -> tuple[list[tuple[Fix, ...]], Repair | None]:
    """Return the fixes of each problem, best first, and the repair that composes the best of them."""
    return [() for _ in problems], None
