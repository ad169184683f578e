"""Ask for the fixes of a report's problems."""

from __future__ import annotations

from collections.abc import Sequence

from ipython_pickleviz.repair.errors import fault
from ipython_pickleviz.repair.fixes.stability import fixed_fingerprint
from ipython_pickleviz.repair.offers import Offers
from ipython_pickleviz.repair.request import NO_EDIT
from ipython_pickleviz.repair.workspace import Workspace
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.report.model import Fix, Repair, Unchecked
from ipython_pickleviz.rules.registry import RULES
from ipython_pickleviz.rules.rule import is_users

_MAX_PROBLEMS = 40


def fix_ids() -> list[str]:
    """Return the id of every fix that edits something."""
    fixers = [fixed_fingerprint, *(fixer for rule in RULES.values() for fixer in rule.fixes)]
    return sorted({fixer.id for fixer in fixers} - {NO_EDIT})


def propose(
    problems: Sequence[Problem], workspace: Workspace, *, safe_only: bool
) -> tuple[list[tuple[Fix, ...]], Repair | None, list[Unchecked]]:
    """Return the fixes of each problem, best first, the repair that composes the best of them, and our faults."""
    faults = []
    if any(_may_have_an_edit(problem) and _has_source(problem, workspace) for problem in problems):
        try:
            fixers = [(*RULES[problem.rule].fixes, fixed_fingerprint) for problem in problems[:_MAX_PROBLEMS]]
            offers = Offers(problems, [*fixers, *[()] * len(problems[_MAX_PROBLEMS:])], workspace)
            return offers.fixes, offers.repair(safe_only=safe_only), offers.faults
        except Exception as error:  # it costs the fixes, and never the findings
            faults.append(fault("", error))
    return [() for _ in problems], None, faults


def _may_have_an_edit(problem: Problem) -> bool:
    if problem.culprit.stage == "run":
        return bool(RULES[problem.rule].fixes)
    return problem.culprit.stage != "cost"


def _has_source(problem: Problem, workspace: Workspace) -> bool:
    """Whether there is a cell, or a file of the user's behind the call or its objects."""
    site = problem.site
    in_files = any(place.file.endswith(".py") for place in (*site.stack, *site.built_at))
    return bool(workspace.cells) or in_files or any(map(is_users, problem.culprit.chain))
