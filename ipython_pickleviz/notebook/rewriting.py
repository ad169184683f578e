"""Follow the cells whose text lags behind a repair, and in VS Code rewrite each one as it runs.

A kernel can change only the cell that is running, by a ``set_next_input`` payload in its reply. One that is written
at any other time, as during a click, stays in the kernel and overwrites whichever cell runs next.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ipython_pickleviz.notebook.frontend import can_rewrite_cell
from ipython_pickleviz.notebook.history import History
from ipython_pickleviz.notebook.shell import current_request, requested_cell


@dataclass(eq=False)
class EditedCell:
    """A cell that a repair, or its Undo, has new text for."""

    id: str
    name: str
    shown: str
    """Its text in the notebook, as far as the kernel has seen."""
    wanted: str
    twins: list[str]
    """The ids of other cells that had the same text, and that the repair leaves alone."""
    changed: bool = False
    """Whether it has last run with a text of the user's own."""

    @property
    def waits(self) -> bool:
        return not self.changed and not same_text(self.shown, self.wanted)


@dataclass(frozen=True)
class CellRun:
    """A cell that the user has run."""

    id: str | None
    source: str
    edited: EditedCell | None
    rewritten: bool
    is_news: bool
    """Whether that edited cell was waiting until this run, or still is."""


class Rewriter:
    """Watches the shell's cells from the first repair on, and tells its listeners when one begins and ends."""

    def __init__(self, shell: Any, begun: Callable[[CellRun], None], ended: Callable[[CellRun], None]) -> None:
        self.cells: list[EditedCell] = []
        self._shell, self._begun, self._ended = shell, begun, ended
        self._substituted: EditedCell | None = None
        """The cell whose wanted text stands in the present request."""
        self._running: tuple[object, CellRun] | None = None
        shell.events.register("pre_run_cell", self._before)
        shell.events.register("post_run_cell", self._after)
        # An input transformer would change only the code, and leave the old text in `In`, in tracebacks and in checks.
        if handlers := getattr(getattr(shell, "kernel", None), "shell_handlers", None):
            self._execute, handlers["execute_request"] = handlers["execute_request"], self._on_request

    def expect(self, key: str, name: str, before: str, after: str) -> EditedCell:
        """Note an edit. It may build on one that the cell is still waiting for."""
        cell = next((cell for cell in self.cells if cell.id == key), None)
        if cell is not None and not cell.changed and same_text(cell.wanted, before):
            cell.wanted = after
            return cell
        cell = EditedCell(key, name, before, after, History.of(self._shell).holding(before))
        self.cells = [*(other for other in self.cells if other.id != key), cell]
        return cell

    def _find(self, key: str | None, source: str) -> EditedCell | None:
        """VS Code numbers its cells anew when it reloads a notebook, so the text counts for more than the id."""
        named = next((cell for cell in self.cells if cell.id == key), None)
        alike = [cell for cell in self.cells if same_text(source, cell.shown) or same_text(source, cell.wanted)]
        if named is not None and named in alike:
            return named
        return next((cell for cell in alike if key not in cell.twins), named)

    def _on_request(self, stream: Any, ident: Any, request: dict[str, Any]) -> Any:
        self._substituted = None
        try:
            content = request["content"]
            if can_rewrite_cell(request) and content.get("store_history", True) and not content.get("silent"):
                cell = self._find(requested_cell(request), content["code"])
                if cell and same_text(content["code"], cell.shown) and not same_text(cell.shown, cell.wanted):
                    content["code"], self._substituted = cell.wanted, cell
        except Exception as error:  # A fault of ours costs the rewrite, and never the cell.
            print(f"picklecheck could not rewrite this cell: {type(error).__name__}: {error}", file=sys.stderr)
        return self._execute(stream, ident, request)

    def _before(self, info: Any) -> None:
        key, source = requested_cell(current_request(self._shell)), info.raw_cell or ""
        if self._running or not info.store_history or not source.strip():  # a magic or the front end runs this
            return
        substituted, self._substituted = self._substituted, None
        cell, is_news = substituted or self._find(key, source), False
        if cell is not None:
            is_news = cell.waits or substituted is not None
            cell.changed = not same_text(source, cell.shown) and not same_text(source, cell.wanted)
            if not cell.changed:
                cell.id, cell.shown = key or cell.id, source
            cell.name = f"In [{len(self._shell.history_manager.input_hist_raw)}]"
        self._running = info, CellRun(key, source, cell, substituted is not None, is_news)
        self._begun(self._running[1])

    def _after(self, result: Any) -> None:
        if self._running is None or (result is not None and result.info is not self._running[0]):
            return
        (_, run), self._running = self._running, None
        if run.rewritten:
            payload = {"source": "set_next_input", "text": run.source, "replace": True}
            self._shell.payload_manager.write_payload(payload, single=False)  # the cell may have sent one of its own
        self._ended(run)


def same_text(one: str, other: str) -> bool:
    """Editors differ in their line ends, and in the blanks that they keep around a cell."""
    return one.replace("\r\n", "\n").strip() == other.replace("\r\n", "\n").strip()
