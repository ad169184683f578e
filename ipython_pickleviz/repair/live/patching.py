"""Carry out the live part of a repair, whose files have been written."""

from __future__ import annotations
import __future__

import ast
import base64
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ipython_pickleviz.repair.files import Receipt
from ipython_pickleviz.repair.live.definitions import Updater
from ipython_pickleviz.repair.live.journal import Journal
from ipython_pickleviz.repair.live.objects import Objects
from ipython_pickleviz.repair.syntax.document import Document
from ipython_pickleviz.repair.syntax.modules import decode
from ipython_pickleviz.report.model import CellEdit, Live, Patch

Compiled = Callable[[str, str], str]
"""Gives the file name under which to compile a cell, by its id and its code."""


def bring_up_to_date(
    shell: Any, live: Live, cells: tuple[CellEdit, ...], receipt: Receipt, journal: Journal, compiled: Compiled
) -> None:
    """Imports and definitions come first, then the objects, and last the settings, which may name both."""
    updaters = []
    for patch in live.patches:
        in_cell = patch.module == "__main__"
        updater = _cell(shell, cells, patch, journal, compiled) if in_cell else _file(receipt, patch, journal)
        updaters.append((updater, [updater.new.tree.body[at] for at in patch.run]))
    for updater, statements in updaters:
        updater.run(*filter(_defines, statements))
        updater.update()
    evaluate(shell, live.code, journal)
    for updater, statements in updaters:
        updater.run(*(statement for statement in statements if not _defines(statement)))


def evaluate(shell: Any, expressions: tuple[str, ...], journal: Journal) -> None:
    for expression in expressions:
        eval(f"lambda _objects: {expression}", shell.user_global_ns)(Objects(shell.user_global_ns, journal))


def _defines(statement: ast.stmt) -> bool:
    extends_path = ast.unparse(statement).partition("(")[0].endswith("sys.path.append")
    return extends_path or isinstance(statement, (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef))


def _cell(shell: Any, cells: tuple[CellEdit, ...], patch: Patch, journal: Journal, compiled: Compiled) -> Updater:
    edit = next(edit for edit in cells if edit.id == patch.document)
    old, new = (Document(edit.id, "cell", source) for source in (edit.before, patch.source or edit.after))
    filename = compiled(edit.id, new.text)
    flags = shell.compile.flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    return Updater(old, new, shell.user_global_ns, filename, flags, journal)


def _file(receipt: Receipt, patch: Patch, journal: Journal) -> Updater:
    written = next(item for item in receipt["files"] if item["path"] == patch.document)
    contents = base64.b64decode(written["before"] or ""), Path(receipt["root"], patch.document).read_bytes()
    old, new = (Document(patch.document, "file", decode(data)[0]) for data in contents)
    namespace = vars(sys.modules[patch.module])
    postponed = namespace.get("annotations") is __future__.annotations
    flags = __future__.annotations.compiler_flag if postponed else 0
    return Updater(old, new, namespace, namespace["__file__"], flags, journal)
