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
from dataclasses import dataclass

from ipython_pickleviz.repair import diffs, rerun
from ipython_pickleviz.repair.change import Change
from ipython_pickleviz.repair.editing.export import export
from ipython_pickleviz.repair.editing.ops import Import, Op, Replace
from ipython_pickleviz.repair.editing.rewrite import rewrite
from ipython_pickleviz.repair.editing.state import state_edits
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.files import sha256
from ipython_pickleviz.repair.source.document import Document, document_of
from ipython_pickleviz.repair.source.modules import module_file
from ipython_pickleviz.repair.source.program import Program
from ipython_pickleviz.repair.source.scopes import bound_name, locals_of, reads_global
from ipython_pickleviz.repair.wording import snake
from ipython_pickleviz.report.model import CellEdit, FileEdit, Hunk, Repair


@dataclass(frozen=True)
class Composed:
    """A repair, and its new code in a form to copy."""

    repair: Repair
    snippet: str


def module_name(program: Program, wish: str) -> str:
    """Return a name for a new module that hides no file, package or variable."""
    stem = snake(wish)
    stem = f"{stem}_defs" if stem.isascii() and stem.isidentifier() else "worker_defs"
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
    edits = [edit for change in changes for edit in change.edits]
    edits += state_edits(program, [restore for change in changes for restore in change.restores])
    exported = export(program.edited(rewrite(edits)), [wish for change in changes for wish in change.exports], module)
    after = _without_idle_imports(exported.program, edits) if exported.module else exported.program
    pairs = [(old, new) for old in program.documents if (new := after.document(old.key)) and new.source != old.source]
    for old, new in pairs:
        _check_syntax(new)
        _check_names(_unknown_names(after, new), program, [old])
    if exported.module:
        made = Document("", "file", exported.module)
        _check_syntax(made)
        _check_names(_unknown_names(after, made) - {"__file__"}, program, program.cells)
    requested = [key for change in changes for key in change.rerun]
    if not pairs and not requested:
        raise CannotFixError("")
    notes = tuple(dict.fromkeys([*(note for change in changes for note in change.notes), *exported.notes]))
    parts = _Parts(program)
    if exported.module:
        parts.add_module(f"{module}.py", exported.module)
    for old, new in sorted(pairs, key=lambda pair: pair[0].kind == "cell"):
        parts.add(old, new)
    reload = rerun.modules_to_reload(program, [old.key for old, _ in pairs if old.kind == "file"])
    reload += [module] * bool(exported.module)
    wanted = [*requested, *(edit.id for edit in parts.cells)]
    steps = tuple(rerun.cells_to_run(program, after, wanted, last, reload)) if program.cells else ()
    repair = Repair(
        cells=tuple(parts.cells),
        files=tuple(parts.files),
        rerun=tuple(step.id for step in steps),
        steps=steps,
        reload=tuple(reload),
        safety="review" if notes else "safe",
        notes=notes,
        diff="".join(parts.diffs),
    )
    return Composed(repair, "\n\n".join(parts.snippets))


def _without_idle_imports(program: Program, edits: Sequence[Op]) -> Program:
    """Take back the imports that were added to a cell for code which has moved on into the module."""
    idle: list[Op] = []
    for edit in (item for item in edits if isinstance(item, Import)):
        cell = program.document(document_of(edit.node).key)
        if cell is None or edit.text in map(ast.unparse, edit.node.body):
            continue
        for statement in cell.tree.body:
            if isinstance(statement, (ast.Import, ast.ImportFrom)) and ast.unparse(statement) == edit.text:
                idle += [Replace(statement, "")] * (bound_name(statement.names[0]) not in cell.names)
    return program.edited(rewrite(idle))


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
        self.diffs.append(diffs.unified(path, None, text, context=0))
        self.snippets.append(f"# {path}, a new file\n{text}".rstrip())

    def add(self, old: Document, new: Document) -> None:
        if old.kind == "cell":
            self._add_cell(old.key, old.source, new.source)
            return
        root = os.path.realpath(self.program.workspace.root)
        try:
            path = os.path.relpath(old.key, root).replace(os.sep, "/")
        except ValueError as error:
            raise CannotFixError("its file is on another drive than the working directory") from error
        hunks = diffs.hunks(old.source, new.source)
        self.files.append(FileEdit(path, sha256(self.program.contents[old.key]), hunks))
        name = diffs.file_label(path, old.key)
        self.diffs.append(diffs.unified(name, old.source, new.source, context=0))
        self.snippets.append(diffs.snippet(name, hunks))
        for cell in self.program.cells:  # running such a cell again would bring the old file back
            writes = re.match(r"\s*%%(?:writefile|file) +(\S+) *\r?\n", cell.source)
            same_file = writes and os.path.realpath(os.path.join(root, writes[1].strip("'\""))) == old.key
            if writes and same_file and cell.source[writes.end() :].strip() == old.source.strip():
                self._add_cell(cell.key, cell.source, writes[0] + new.source)

    def _add_cell(self, key: str, before: str, after: str) -> None:
        count = next(cell.execution_count for cell in self.program.workspace.cells if cell.id == key)
        name = "cell" if count is None else f"In [{count}]"
        self.cells.append(CellEdit(key, before, after))
        self.diffs.append(diffs.unified(name, before, after, context=2))
        self.snippets.append(f"# {name}\n{after}".rstrip() if self.snippets else after.rstrip())
