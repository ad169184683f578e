"""Say where something is defined, without giving away the folders of this machine."""

from __future__ import annotations

import re
from pathlib import Path

from ipython_pickleviz.repair.syntax.document import Document
from ipython_pickleviz.repair.workspace import Workspace
from ipython_pickleviz.report.cells import cell_name
from ipython_pickleviz.report.facts import Place

_PACKAGES = re.compile(r"^.*[/\\](?:(?:site|dist)-packages|python3\.\d+t?|Lib)[/\\]")


class Places:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._counts = {cell.id: cell.execution_count for cell in workspace.cells}

    def of(self, place: Place | None) -> str:
        return self._describe(place.file, place.line) if place and place.file else ""

    def of_text(self, place: str) -> str:
        """For a place written as ``file:line``."""
        file, _, line = place.rpartition(":")
        return self._describe(file, int(line)) if file else ""

    def of_line(self, document: Document, line: int) -> str:
        if document.kind != "cell":
            return self._describe(document.key, line)
        return self._in_cell(document.key, line + document.magic_lines)

    def _in_cell(self, cell: str, line: int) -> str:
        return f"{cell_name(cell, self._counts.get(cell), 'a cell')}, line {line}"

    def _describe(self, file: str, line: int) -> str:
        if (compiled := self._workspace.compiled.get(file)) is not None:
            return self._in_cell(compiled.cell, line)
        path = Path(file)
        if _PACKAGES.match(file):
            name = _PACKAGES.sub("", file) if line else ""  # a library's file alone says no more than the type does
        elif path.is_relative_to(self._workspace.root):
            name = path.relative_to(self._workspace.root).as_posix()
        else:
            name = path.name
        return f"{name}:{line}" if line else name
