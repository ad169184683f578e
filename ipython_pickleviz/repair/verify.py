"""Call a fix verified only once it is in place and its objects have passed a check."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ipython_pickleviz.repair.files import decode, sha256
from ipython_pickleviz.repair.workspace import Workspace, digest
from ipython_pickleviz.report.facts import Problem, Site, Trial
from ipython_pickleviz.report.model import Fix

_KEPT = 200
# Lines whose wording depends on which other fixes were applied with this one.
_SHARED_LINE = re.compile(r'(from \S+ )?import |"""|#|\w+,$|\)$')


@dataclass(frozen=True)
class _Offer:
    problem: Problem
    fix: Fix
    root: Path
    run: int


class Ledger:
    """The fixes that have been offered and are not verified yet."""

    def __init__(self) -> None:
        self._offers: dict[tuple[str, ...], _Offer] = {}

    def offered(self, problems: Sequence[Problem], fixes: Sequence[Sequence[Fix]], workspace: Workspace) -> None:
        """Remember the fixes of one report."""
        run = max((cell.run for cell in workspace.cells), default=0)
        for problem, choices in zip(problems, fixes, strict=True):
            for fix in choices:
                if fix.safety != "advice":
                    key: tuple[str, ...] = (problem.site.label, problem.blamed.path, problem.rule, fix.title)
                    self._offers.pop(key, None)
                    self._offers[key] = _Offer(problem, fix, workspace.root, run)
        for key in list(self._offers)[:-_KEPT]:
            del self._offers[key]

    def verified(self, problems: Sequence[Problem], trials: Sequence[Trial], workspace: Workspace) -> tuple[str, ...]:
        """Return the titles of the fixes that this check proves, each only once."""
        best: dict[tuple[str, ...], tuple[tuple[float, int], str]] = {}
        # One fix may have moved the code that another has edited into a new module.
        made = {offer.root / edit.path for offer in self._offers.values() for edit in offer.fix.files if not edit.base}
        for key, offer in self._offers.items():
            fit = _applied(offer, workspace, made) if _passed(offer.problem, problems, trials) else None
            if fit and (key[:-1] not in best or fit > best[key[:-1]][0]):  # alternatives share some of their lines
                best[key[:-1]] = fit, offer.fix.title
        self._offers = {key: offer for key, offer in self._offers.items() if key[:-1] not in best}
        return tuple(dict.fromkeys(title for _, title in best.values()))


def _same_crossing(old: Site, new: Site) -> bool:
    same_owner = not (old.owner and new.owner) or old.owner == new.owner
    return same_owner and (old.label, old.action, old.target) == (new.label, new.action, new.target)


def _passed(old: Problem, problems: Sequence[Problem], trials: Sequence[Trial]) -> bool:
    for problem in problems:
        if problem.site.label == old.site.label and problem.culprit.argument == old.culprit.argument:
            again = (problem.rule, problem.blamed.path) == (old.rule, old.blamed.path)
            if again or problem.severity == "error":
                return False
    root = old.culprit.chain[0]
    named = old.site.boundary == "object" and root.exact
    return any(
        _same_crossing(old.site, trial.site)
        and not any(item.limit for item in trial.outcome.unchecked)
        and (not named or any(node.path == root.path for node in trial.outcome.graph.nodes))
        for trial in trials
    )


def _lines(texts: Iterable[str]) -> set[str]:
    return {line.strip() for text in texts for line in text.splitlines()}


def _applied(offer: _Offer, workspace: Workspace, made: Iterable[Path]) -> tuple[float, int] | None:
    """Return the share and the number of the fix's new lines that are in place; ``None`` if it is not applied."""
    fix = offer.fix
    since = [cell for cell in workspace.cells if cell.run > offer.run]
    if not fix.cells and not fix.files:
        return (1, 0) if {step.digest for step in fix.steps} <= {digest(cell.source) for cell in since} else None
    texts = [cell.source for cell in since]
    for path in made:
        with suppress(OSError, UnicodeError):
            texts.append(path.read_text(encoding="utf-8"))
    for edit in fix.files:
        try:
            data = (offer.root / edit.path).read_bytes()
            texts.append(decode(data)[0])
        except (OSError, SyntaxError, UnicodeError):
            return None
        if sha256(data) == edit.base:
            return None
    if any((cell.id, cell.source) == (edit.id, edit.before) for edit in fix.cells for cell in workspace.cells):
        return None
    added = _lines([*(edit.after for edit in fix.cells), *(hunk.text for edit in fix.files for hunk in edit.hunks)])
    added -= _lines(edit.before for edit in fix.cells)
    wanted = {line for line in added if line and not _SHARED_LINE.match(line)}
    present = len(wanted & _lines(texts))
    share = present / len(wanted) if wanted else 1
    return (share, present) if share > 0.5 else None  # another fix may have changed some of the same lines
