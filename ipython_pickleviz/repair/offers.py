"""Ask the fixers of each problem for their changes, and compose the best of them."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from ipython_pickleviz.repair.compose import Composed, compose, module_name
from ipython_pickleviz.repair.edits.change import Change, Share
from ipython_pickleviz.repair.edits.ops import Append, Import, Insert, Op
from ipython_pickleviz.repair.edits.rewrite import clash
from ipython_pickleviz.repair.errors import CannotFixError, fault
from ipython_pickleviz.repair.request import NO_EDIT, Fixer, Request
from ipython_pickleviz.repair.syntax.document import document_of, parent
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import function_of
from ipython_pickleviz.repair.workspace import Workspace
from ipython_pickleviz.report.facts import FILE, Problem
from ipython_pickleviz.report.model import Fix, Repair, Unchecked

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
        self.faults: list[Unchecked] = []
        """A line for each fixer that crashed."""
        for problem, own in zip(problems, fixers, strict=True):
            self._path = problem.blamed.path
            changes, fixes = self._attempt(partial(self._offer, problem, own)) or ([], [])
            self._choices.append(changes)
            self.fixes.append(tuple(fixes))
        self._path = ""

    def repair(self, *, safe_only: bool = False) -> Repair | None:
        """Compose the best fix of each problem that fits with those of the more serious ones."""
        problems = self._problems
        order = sorted(range(len(problems)), key=lambda i: _rank(problems[i]))
        choices = [[item for item in own if not safe_only or self._is_safe(item)] for own in self._choices]
        usable = [(i, own) for i in order if (own := [item for item in choices[i] if self._fits(i, item)])]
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
            notes += ("It also repairs what works here, but would fail on macOS or Windows.",)
        diff = result.repair.diff + result.helper
        covers = tuple(sorted(taken))
        fix_ids = tuple(taken[index].id for index in covers)
        return replace(result.repair, covers=covers, fix_ids=fix_ids, notes=notes, diff=diff)

    def _is_safe(self, change: Change) -> bool:
        return self._compose([change]).repair.safety == "safe"

    def _fits(self, index: int, change: Change) -> bool:
        """What resets variables or changes data is not done in passing, beside something more serious."""
        causes = (problem for problem in self._problems if problem.rule != "different-data")  # That is a symptom.
        is_worst = _rank(self._problems[index]) == min(map(_rank, causes))
        costly = change.alters or (change.remakes and bool(self._program.cells))
        return not change.on_request_only and (is_worst or not costly)

    def _together(self, changes: Sequence[Change]) -> Composed | None:
        return self._attempt(lambda: self._compose(changes))

    def _compose(self, changes: Sequence[Change]) -> Composed:
        parts = ("edits", "restores", "exports", "shares", "notes", "rerun", "live", "calls")
        key = tuple(part for item in changes for name in parts for part in (item.title, *getattr(item, name)))
        key = (*dict.fromkeys(key), *sorted(self._last))
        if key not in self._composed:
            if not self._module and (moved := [wish.name for change in changes for wish in change.exports]):
                self._module = module_name(self._program, moved[0])
            self._composed[key] = compose(self._program, changes, self._module, self._last)
        return self._composed[key]

    def _offer(self, problem: Problem, fixers: Sequence[Fixer]) -> tuple[list[Change], list[Fix]]:
        self._reasons = []
        if not fixers:
            return [], []
        requests = list(self._requests(problem))
        found: list[tuple[Change, Composed]] = []
        for fixer in fixers:
            change = self._ask(fixer, requests) if len(found) < _MAX_FIXES else None
            composed = self._together([change]) if change else None
            if change and composed and all(other.repair.diff != composed.repair.diff for _, other in found):
                found.append((change, composed))
        if self._program.cells:
            found.sort(key=lambda pair: (pair[0].on_request_only, pair[0].remakes))
        # Moving code into a module is the last resort, and never an alternative to a better fix.
        found[1:] = [(change, composed) for change, composed in found[1:] if not composed.writes_module]
        changes, fixes = [change for change, _ in found], [_fix(change, composed) for change, composed in found]
        if all(change.on_request_only for change in changes) and (reason := next(filter(None, self._reasons), "")):
            note = f"{reason[0].upper()}{reason[1:]}."
            fixes.insert(0, Fix("There is no automatic fix", "advice", note=note, id=NO_EDIT))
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
        first = self._attempt(partial(_change, fixer, requests[0]))
        if first is None:
            return None
        if main := requests[0].tracer.main:
            self._last.add(main.key)
        for request in requests[1:]:
            other = self._attempt(partial(_change, fixer, request))
            if other and not clash(list(dict.fromkeys([*first.edits, *other.edits]))):
                first.take_in(other)
        return first

    def _attempt(self, work: Callable[[], T]) -> T | None:
        try:
            return work()
        except CannotFixError as reason:
            self._reasons.append(str(reason))
        except Exception as error:
            self.faults.append(fault(self._path, error))
        return None


def _rank(problem: Problem) -> tuple[bool, bool]:
    return problem.elsewhere, problem.severity != "error"


def _change(fixer: Fixer, request: Request) -> Change | None:
    """Return a fixer's change, with what follows from it for the running kernel."""
    change = fixer(request)
    if change is None:
        return None
    change.id = fixer.id
    if change.only_helper:
        return change
    if not change.moves and not request.needs_module:
        change.exports = []  # the workers inherit the names, or get the code itself
    if not change.moves and request.can_share and not request.pool_is_running:
        shared = [wish for wish in change.exports if not wish.document.endswith(".py")]
        change.shares += [Share(request.crossing_statement(), (wish.name,)) for wish in shared]
        change.exports = [wish for wish in change.exports if wish not in shared]
    # A file that names a holder of the script's loads only in that script, whatever a fix does.
    held_by_script = any(thing.definition.origin == "script" for thing in request.chain[: request.index])
    if request.site.target == FILE and not held_by_script:
        change.exports = [replace(wish, leaves_script=True) for wish in change.exports]
    making = [edit for edit in change.edits if edit not in change.carried and _bears_on_objects(edit)]
    change.remakes |= bool(change.rerun) or any(request.is_kept(edit.node) for edit in making)
    file, traits = request.expression(len(request.chain) - 1), request.chain[-1].traits
    if request.culprit.stage == "fork" and file and traits.seekable and "r" in traits.mode:
        change.prepare.append(f"_objects.rewind({file}, {traits.offset})")
    call = request.comparison
    if any(document_of(edit.node) is request.tracer.main and not function_of(edit.node) for edit in making):
        call = replace(call, expression="", held="")  # only the edited cell makes the new call
    change.calls.append(call)
    change.caveats += filter(None, [request.caveat])
    return change


def _bears_on_objects(edit: Op) -> bool:
    """False for what reaches the kernel by itself: an import, a new method, a new statement of a cell or module."""
    at_top = isinstance(edit, Insert) and edit.runs and isinstance(parent(edit.node), ast.Module)
    is_method = isinstance(edit, Append) and isinstance(edit.node, ast.ClassDef)
    return not (at_top or is_method or isinstance(edit, Import))


def _heading(diff: str) -> str:
    """Return the two lines that name the file, and a count in place of the rest."""
    old, new, *changes = diff.splitlines()
    added = sum(line.startswith("+") for line in changes)
    return f"{old}\n{new}\n@@ {added} new lines, which are not shown here @@\n"


def _fix(change: Change, composed: Composed) -> Fix:
    repair = composed.repair
    return Fix(
        id=change.id,
        title=change.title,
        safety=repair.safety,
        cells=repair.cells,
        files=repair.files,
        note=" ".join(repair.notes),
        diff=repair.diff or _heading(composed.helper),
        snippet=composed.snippet,
        rerun=repair.rerun,
        steps=repair.steps,
        reload=repair.reload,
        live=repair.live,
    )
