"""Carry out some changes together, check the result, and describe it as a report's data."""

from __future__ import annotations

import ast
import builtins
import importlib.machinery
import os
import re
import sys
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from ipython_pickleviz import helper
from ipython_pickleviz.objects.origins import module_file
from ipython_pickleviz.repair import diffs, rerun, secrets
from ipython_pickleviz.repair.edits import share
from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.export import export
from ipython_pickleviz.repair.edits.ops import Op
from ipython_pickleviz.repair.edits.rewrite import rewrite
from ipython_pickleviz.repair.edits.state import state_edits
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.files import sha256
from ipython_pickleviz.repair.live import steps
from ipython_pickleviz.repair.syntax.document import Document
from ipython_pickleviz.repair.syntax.modules import relative
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import locals_of, reads_global
from ipython_pickleviz.repair.wording import listed, snake
from ipython_pickleviz.report.cells import cell_name
from ipython_pickleviz.report.model import CellEdit, FileEdit, Hunk, Patch, Repair

_UNOBSERVED = "The edit was worked out from the source, and has not been run."


@dataclass(frozen=True)
class Composed:
    """A repair, and its new code in a form to copy."""

    repair: Repair
    snippet: str
    writes_module: bool
    helper: str
    """The diff of the helper's file, which would swamp that of a single fix."""


def module_name(program: Program, wish: str) -> str:
    """Return a name for a new module that hides no file, package or variable."""
    stem = snake(wish)
    stem = stem if stem.isascii() and stem.isidentifier() else "worker"
    stem = f"defs_{stem}" if stem.startswith("test") else f"{stem}_defs"  # pytest would collect `test_*.py`
    root = program.workspace.root
    variables = {name for cell in program.cells for name in locals_of(cell.tree)}
    number = 1
    while True:
        name = stem if number == 1 else f"{stem}_{number}"
        taken_back = module_file(name) == str(root / f"{name}.py")
        in_use = (name in sys.modules or name in program.workspace.names) and not taken_back
        on_disk = any(os.path.lexists(root / entry) for entry in (name, f"{name}.py"))
        if not (in_use or on_disk or name in variables or importlib.machinery.PathFinder.find_spec(name)):
            return name
        number += 1


def compose(program: Program, changes: Sequence[Change], module: str, last: Collection[str]) -> Composed:
    """Apply the changes to a copy of the program. ``last`` are the cells in which the objects crossed."""
    sharing = share.share(program, changes)
    edits = [*(edit for change in changes for edit in change.edits), *sharing.edits]
    edits += state_edits(program, [restore for change in changes for restore in change.restores])
    edited = program.edited(rewrite(edits))
    exported = export(edited, [wish for change in changes for wish in change.exports], module)
    after = exported.program
    pairs = [(old, new) for old in program.documents if (new := after.document(old.key)) and new.source != old.source]
    pairs.sort(key=lambda pair: pair[0].kind == "cell")
    _check(program, after, pairs, exported.module)
    if not pairs and not any(change.only_helper for change in changes):
        raise CannotFixError("")

    parts = _Parts(program)
    reload = rerun.modules_to_reload(program, [old.key for old, _ in pairs if old.kind == "file"])
    if exported.module:
        parts.add_module(f"{module}.py", exported.module)
        reload.append(module)
    for old, new in pairs:
        parts.add(old, new)
    notes = [*(note for change in changes for note in change.notes), *exported.notes, *filter(None, [sharing.note])]
    is_update = sharing.file is not None and sharing.file.base is not None
    if sharing.file:
        parts.files.append(sharing.file)

    runs, live = [], None
    if program.cells:
        requested = [key for change in changes for key in change.rerun]
        runs = rerun.cells_to_run(program, after, [*requested, *(edit.id for edit in parts.cells)], last, reload)
        versions = [(old, edited.document(old.key) or old, new) for old, new in pairs]
        changes_magics = any(steps.changes_magics(old, new) for old, new, _ in versions)
        if requested or changes_magics or any(change.remakes for change in changes):
            earlier = [step.id for step in runs if step.id not in last]
            resets = steps.variables_of(program, earlier)
            live = replace(steps.plan(changes, [step.id for step in runs]), remakes=True, resets=resets)
            if earlier:
                notes.append(_reset_note(program, earlier, resets))
        else:
            patches = [patch for version in versions if (patch := parts.patch(*version, edits))]
            checked = [cell.key for cell in program.cells if cell.key in last]
            code = dict.fromkeys([*(line for change in changes for line in change.live), *exported.live])
            live = replace(steps.plan(changes, checked), patches=tuple(patches), code=tuple(code))
        if is_update:
            live = replace(live, code=("_objects.renew_helper()", *live.code))
    if is_update:
        reload.append(helper.NAME)

    safe = not notes and all(change.observed for change in changes)
    said = [change.observed for change in changes] if safe else _reasons_for_review(changes, notes)
    if live is not None:
        said += steps.what_will_not_be_compared(live, changes, can_fork=program.workspace.can_fork)
    repair = Repair(
        cells=tuple(parts.cells),
        files=tuple(parts.files),
        rerun=tuple(step.id for step in runs),
        steps=tuple(runs),
        reload=tuple(reload),
        safety="safe" if safe else "review",
        notes=tuple(dict.fromkeys(said)),
        diff="".join(parts.diffs),
        live=live,
    )
    snippets = parts.snippets
    if sharing.call:
        snippets = [share.helper_as_cell(), sharing.call]
        if len(edits) > len(sharing.edits):  # the other edits, as they are without the helper's lines
            snippets.append(compose(program, [replace(change, shares=[]) for change in changes], module, last).snippet)
    elif sharing.file:
        snippets = [*snippets, f"# {helper.FILE}\n{share.helper_text()}".rstrip()]
    return Composed(repair, "\n\n".join(snippets), bool(exported.module), sharing.diff)


def _check(before: Program, after: Program, pairs: Sequence[tuple[Document, Document]], module: str) -> None:
    for old, new in pairs:
        _check_syntax(new)
        _check_names(_unknown_names(after, new) - {"get_ipython"}, before, [old])
    if module:
        made = Document("", "file", module)
        _check_syntax(made)
        _check_names(_unknown_names(after, made) - {"__file__"}, before, before.cells)
        secrets.refuse_copies(None, made)
    for old, new in pairs:
        if old.kind != "cell":
            secrets.refuse_copies(old, new)


def _reasons_for_review(changes: Sequence[Change], notes: list[str]) -> list[str]:
    """The notes of one fix do not say why another needs a review."""
    has_silent_fix = len(changes) > 1 and any(not change.notes and not change.observed for change in changes)
    return [*notes, _UNOBSERVED] if has_silent_fix or not notes else notes


def _reset_note(program: Program, cells: Sequence[str], variables: Sequence[str]) -> str:
    earlier = [cell for cell in program.workspace.cells if cell.id in cells]
    names = ", ".join(cell_name(cell.id, cell.execution_count, "an earlier cell") for cell in earlier)
    return f"It needs another run of {names}" + (f", which resets {listed(variables)}." if variables else ".")


def _unknown_names(program: Program, document: Document) -> set[str]:
    unbound = (
        name for name in document.names if not hasattr(builtins, name) and not program.bindings(name, document.tree)
    )
    return {name for name in unbound if any(map(reads_global, document.names[name]))}


def _check_names(unknown: set[str], before: Program, documents: Sequence[Document]) -> None:
    """Refuse code that uses a name which nothing defines, unless these documents did so before."""
    if unknown and (new := unknown.difference(*(_unknown_names(before, document) for document in documents))):
        raise CannotFixError(f"`{min(new)}` would not be defined where the edit needs it")


def _check_syntax(document: Document) -> None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(document.text, "<repair>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError as error:
        if "__future__" not in str(error):
            raise CannotFixError("the edited code would not compile") from error


class _Parts:
    """The edited cells and files of one repair."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.cells: list[CellEdit] = []
        self.files: list[FileEdit] = []
        self.diffs: list[str] = []
        self.snippets: list[str] = []

    def add_module(self, path: str, text: str) -> None:
        self.files.append(FileEdit(path, None, (Hunk(0, 0, text),)))
        self.diffs.append(diffs.unified(path, None, text))
        self.snippets.append(f"# {path}, a new file\n{text}".rstrip())

    def add(self, old: Document, new: Document) -> None:
        if old.kind == "cell":
            self._add_cell(old.key, old.source, new.source)
            return
        path = self._path(old)
        hunks = diffs.hunks(old.source, new.source)
        self.files.append(FileEdit(path, sha256(self.program.contents[old.key]), hunks))
        name = diffs.file_label(path, old.key)
        self.diffs.append(diffs.unified(name, old.source, new.source))
        self.snippets.append(diffs.snippet(name, hunks))
        for cell in self.program.cells:  # running such a cell again would bring the old file back
            writes = re.match(r"\s*%%(?:writefile|file) +(\S+) *\r?\n", cell.source)
            same_file = writes and os.path.realpath(writes[1].strip("'\"")) == old.key
            if writes and same_file and cell.source[writes.end() :].strip() == old.source.strip():
                self._add_cell(cell.key, cell.source, writes[0] + new.source)

    def patch(self, old: Document, edited: Document, final: Document, edits: Sequence[Op]) -> Patch | None:
        """``edited`` is the document before anything has moved out of it."""
        module = "__main__" if old.kind == "cell" else self.program.module_names.get(old.key)
        if edited is old or module is None:
            return None
        run = steps.new_statements(old, edited, edits)
        if old.kind != "cell":
            return Patch(self._path(old), module, run)
        return Patch(old.key, module, run, edited.source if edited.source != final.source else "")

    def _path(self, file: Document) -> str:
        return relative(file.key, os.path.realpath(self.program.workspace.root))

    def _add_cell(self, key: str, before: str, after: str) -> None:
        count = next(cell.execution_count for cell in self.program.workspace.cells if cell.id == key)
        name = cell_name(key, count, "cell")
        self.cells.append(CellEdit(key, before, after))
        self.diffs.append(diffs.unified(name, before, after, is_cell=True))
        self.snippets.append(f"# {name}\n{after}".rstrip() if self.snippets else after.rstrip())
