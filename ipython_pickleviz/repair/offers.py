"""Ask the fixers of each problem for their changes, and compose the best of them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from ipython_pickleviz.repair.change import Change
from ipython_pickleviz.repair.compose import Composed, compose, module_name
from ipython_pickleviz.repair.editing.rewrite import clash
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.request import Fixer, Request
from ipython_pickleviz.repair.source.program import Program
from ipython_pickleviz.repair.workspace import Workspace
from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.report.model import Fix, Repair

T = TypeVar("T")
_MAX_FIXES = 3
_MAX_WAYS = 24
_MAX_CHAIN = 200


class Offers:
    """The fixes for the problems of one report."""

    def __init__(self, problems: Sequence[Problem], fixers: Sequence[Sequence[Fixer]], workspace: Workspace) -> None:
        self._problems = problems
        self._program = Program(workspace)
        self._reasons: list[str] = []
        self._last: set[str] = set()
        self._module = ""
        self._composed: dict[tuple[object, ...], Composed] = {}
        self._choices: list[list[Change]] = []
        self.fixes: list[tuple[Fix, ...]] = []
        """For each problem, best first. Where no edit is right and a fixer knows why, one piece of advice."""
        for problem, own in zip(problems, fixers, strict=True):
            changes, fixes = self._attempt(partial(self._offer, problem, own)) or ([], [])
            self._choices.append(changes)
            self.fixes.append(tuple(fixes))

    def repair(self) -> Repair | None:
        """Compose the best fix of each problem that fits with those of the more serious ones."""
        problems = self._problems
        order = sorted(range(len(problems)), key=lambda i: (problems[i].elsewhere, problems[i].severity != "error"))
        usable = [(i, own) for i in order if (own := [item for item in self._choices[i] if not item.on_request_only])]
        taken = {index: own[0] for index, own in usable}
        result = self._together(list(taken.values())) if taken else None
        if result is None:
            taken = {}
            for index, own in usable:
                for change in own:
                    if attempt := self._together([*taken.values(), change]):
                        taken[index], result = change, attempt
                        break
        if result is None:
            return None
        notes = result.repair.notes
        if len({problems[index].elsewhere for index in taken}) > 1:
            notes += ("It also repairs what would fail only under another start method.",)
        return replace(result.repair, covers=tuple(sorted(taken)), notes=notes)

    def _together(self, changes: Sequence[Change]) -> Composed | None:
        return self._attempt(lambda: self._compose(changes))

    def _compose(self, changes: Sequence[Change]) -> Composed:
        key = tuple(part for item in changes for part in (*item.edits, *item.restores, *item.exports, *item.notes))
        key = (*dict.fromkeys(key), *(cell for item in changes for cell in item.rerun), *sorted(self._last))
        if key not in self._composed:
            if not self._module and any(change.exports for change in changes):
                defined = (item.culprit.definition for item in self._problems if item.rule == "notebook-definition")
                self._module = module_name(self._program, next((item.qualname for item in defined if item), "worker"))
            self._composed[key] = compose(self._program, changes, self._module, self._last)
        return self._composed[key]

    def _offer(self, problem: Problem, fixers: Sequence[Fixer]) -> tuple[list[Change], list[Fix]]:
        self._reasons = []
        requests = list(self._requests(problem)) if fixers else []
        changes: list[Change] = []
        fixes: list[Fix] = []
        for fixer in fixers if requests else ():
            change = self._ask(fixer, requests) if len(fixes) < _MAX_FIXES else None
            composed = self._together([change]) if change else None
            if change and composed and all(fix.diff != composed.repair.diff for fix in fixes):
                changes.append(change)
                fixes.append(_fix(change, composed))
        if all(change.on_request_only for change in changes) and (reason := next(filter(None, self._reasons), "")):
            fixes.insert(0, Fix("No edit would be right here", "advice", note=f"{reason[0].upper()}{reason[1:]}."))
        return changes, fixes

    def _requests(self, problem: Problem) -> Iterator[Request]:
        """Yield the problem's culprit, its repeats, and the other ways to each."""
        ways = [(problem.culprit, problem.index), *problem.others]
        for culprit, index in list(ways):
            for chain in culprit.aliases:
                found = (i for i, thing in enumerate(chain) if thing.identity == culprit.chain[index].identity)
                ways += [(replace(culprit, chain=chain), position) for position in found][:1]
        for culprit, index in ways[:_MAX_WAYS]:
            if len(culprit.chain) > _MAX_CHAIN:
                culprit, index = replace(culprit, chain=culprit.chain[:_MAX_CHAIN]), min(index, _MAX_CHAIN - 1)
            yield Request(self._program, problem, culprit, index, self._problems)

    def _ask(self, fixer: Fixer, requests: Sequence[Request]) -> Change | None:
        """Return a fixer's change for the first request, together with those for the rest that fit in."""
        first = self._attempt(lambda: fixer(requests[0]))
        if first is None:
            return None
        if main := requests[0].tracer.main:
            self._last.add(main.key)
        for request in requests[1:]:
            other = self._attempt(partial(fixer, request))
            if other and not clash(list(dict.fromkeys([*first.edits, *other.edits]))):
                first.notes += [note for note in other.notes if note not in first.notes]
                first.edits += other.edits
                first.restores += other.restores
                first.exports += other.exports
        return first

    def _attempt(self, work: Callable[[], T]) -> T | None:
        try:
            return work()
        except CannotFixError as reason:
            self._reasons.append(str(reason))
        except Exception:
            if os.environ.get("PICKLEVIZ_STRICT") == "1":
                raise
        return None


def _fix(change: Change, composed: Composed) -> Fix:
    repair = composed.repair
    return Fix(
        title=change.title,
        safety=repair.safety,
        cells=repair.cells,
        files=repair.files,
        note=" ".join(repair.notes),
        diff=repair.diff,
        snippet=composed.snippet,
        rerun=repair.rerun,
        steps=repair.steps,
        reload=repair.reload,
    )
