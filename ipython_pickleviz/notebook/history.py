"""Remember which cells have run, and under which file names IPython compiled them."""

from __future__ import annotations

import linecache
from collections.abc import Collection
from dataclasses import replace
from typing import Any, ClassVar

from ipython_pickleviz.notebook.shell import current_request, home, requested_cell
from ipython_pickleviz.repair.workspace import Cell, Compiled, Workspace, digest


class History:
    """The outer cells of one shell. A cell that a magic runs belongs to the cell around it."""

    _started: ClassVar[dict[int, History]] = {}
    screen: ClassVar[dict[str, str]] = {}
    """The source of each code cell of the notebook, by id and in order, where the front end has told."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._cells: dict[str, Cell] = {}
        self._bodies: dict[str, Compiled] = {}
        self._owners: dict[str, str] = {}
        """The cell id for each file name."""
        self._renamed: dict[str, str] = {}
        self._running: list[object] = []
        self.awaited: set[str] = set()
        """The cells that a repair has left to run, until they do."""
        self._has_ids = bool(requested_cell(current_request(shell)))
        self._read_earlier_cells()

    @classmethod
    def of(cls, shell: Any) -> History:
        """Return the started history of ``shell``, or else one made from its input history."""
        return cls._started.get(id(shell)) or cls(shell)

    def start(self) -> None:
        """Begin to record cells."""
        if previous := self._started.get(id(self._shell)):
            previous.stop()
        self._started[id(self._shell)] = self
        self._shell.events.register("pre_run_cell", self._before)
        self._shell.events.register("post_run_cell", self._after)

    def stop(self) -> None:
        """Record no more."""
        if self._started.get(id(self._shell)) is self:
            del self._started[id(self._shell)]
            self._shell.events.unregister("pre_run_cell", self._before)
            self._shell.events.unregister("post_run_cell", self._after)

    @property
    def is_running(self) -> bool:
        """Whether a cell has begun and not ended."""
        return bool(self._running)

    def is_hidden(self) -> bool:
        """Whether the front end runs code of its own. VS Code marks that only by having no id and no history."""
        request = current_request(self._shell)
        return (
            self._has_ids and not requested_cell(request) and request.get("content", {}).get("store_history") is False
        )

    def note_body(self, filename: str, body: str) -> None:
        """Record that the running cell's body was compiled under ``filename``."""
        running = next(reversed(self._cells.values()), None)
        if running is None or body.strip() not in running.source:
            running = self._add(None, body, None)
        self._bodies[filename] = Compiled(running.id, body)

    def compiled(self, cell_id: str, text: str) -> str:
        """Return a file name under which to compile a cell's edited code, so that its source can be found."""
        count = self._cells[cell_id].execution_count if cell_id in self._cells else None
        filename: str = self._shell.compile.cache(text, count or 0, raw_code=f"#repaired\n{text}")
        self._bodies[filename] = Compiled(cell_id, text)
        return filename

    def edit(self, cell_id: str, before: str, after: str) -> None:
        """Record that a cell has been edited, and that the kernel is as if it had run so."""
        for key, cell in self._cells.items():
            if key == cell_id or (cell_id not in self._cells and digest(cell.source) == digest(before)):
                self._cells[key] = replace(cell, source=after)
        if cell_id in self.screen:
            self.screen[cell_id] = after

    def was_awaited(self) -> bool:
        """Whether the running cell is the last that a repair has left to run. True only once."""
        running = next(reversed(self._cells), "")
        found = self.awaited & {running, *(old for old, new in self._renamed.items() if new == running)}
        self.awaited -= found
        return bool(found) and not self.awaited

    def source(self, cell_id: str) -> str | None:
        """Return a cell's code, if it is known."""
        return next((cell.source for cell in (*self._shown()[0], *self._cells.values()) if cell.id == cell_id), None)

    def holding(self, source: str) -> list[str]:
        """Return the ids of the cells that have last run with this code."""
        return [cell.id for cell in self._cells.values() if cell.source.strip() == source.strip()]

    def _shown(self) -> tuple[list[Cell], dict[str, str]]:
        """Return the cells that have run and stand above the running one, and the ids that some have on screen."""
        running = next(reversed(self._cells), "")
        if running not in self.screen:
            return list(self._cells.values()), {}
        cells, renamed = [], {}
        unnamed = {digest(cell.source): cell for cell in self._cells.values() if cell.id.startswith("sha256:")}
        for key, source in self.screen.items():
            if cell := self._cells.get(key) or unnamed.pop(digest(source), None):
                renamed[cell.id] = key
                cells.append(cell if key == running else replace(cell, id=key, source=source))
            if key == running:
                break
        return cells, renamed

    def workspace(self) -> Workspace:
        """Return the cells as they stand now."""
        self._claim_files()
        compiled = {name: Compiled(cell, _cached_text(name)) for name, cell in self._owners.items()}
        for name, body in self._bodies.items():
            compiled[name] = Compiled(body.cell, _cached_text(name) or body.text)
        cells, renamed = self._shown()
        renamed |= self._renamed
        texts = {cell.id: cell.source.strip() for cell in cells}
        by_text = {text: key for key, text in texts.items()}
        for name, item in compiled.items():
            key = renamed.get(item.cell, item.cell)  # a file is named by its text, which another cell may hold by now
            last_run = by_text.get(texts[key] if key in texts else item.text.strip(), key)
            compiled[name] = replace(item, cell=last_run)
        provided = getattr(self._shell, "user_ns_hidden", {})  # such as IPython's own `open`
        variables = list(self._shell.user_ns.items())
        names = frozenset(
            name for name, value in variables if type(name) is str and provided.get(name, self) is not value
        )
        return Workspace(home(self._shell), tuple(cells), compiled, names)

    def _read_earlier_cells(self) -> None:
        manager = getattr(self._shell, "history_manager", None)
        raw, parsed = getattr(manager, "input_hist_raw", ()), getattr(manager, "input_hist_parsed", ())
        by_text = {}
        for count, (source, python) in enumerate(zip(raw, parsed, strict=False)):
            if source.strip():
                by_text[python.strip()] = self._add(None, source, count).id
        for name in list(self._file_names()):
            text = _cached_text(name).strip()
            inside = (cell.id for cell in reversed(self._cells.values()) if text and text in cell.source)
            self._owners[name] = by_text.get(text) or next(inside, "")

    def _file_names(self) -> Collection[str]:
        """Of all that the shell has compiled. IPython 7 keeps them in ``linecache``."""
        names: Collection[str] = getattr(self._shell.compile, "_filename_map", getattr(linecache, "_ipython_cache", ()))
        return names

    def _claim_files(self, *, hidden: bool = False) -> None:
        """Give the file names that are new to the cell that ran last, or to none."""
        if len(self._file_names()) != len(self._owners) and self._cells:
            latest = "" if hidden else next(reversed(self._cells))
            for name in list(self._file_names()):
                self._owners.setdefault(name, latest)

    def _add(self, cell_id: str | None, source: str, count: int | None) -> Cell:
        anonymous = f"sha256:{digest(source)}"
        if cell_id and self._cells.pop(anonymous, None):
            self._renamed[anonymous] = cell_id
        cell = Cell(cell_id or anonymous, source, count)
        self._cells.pop(cell.id, None)
        self._cells[cell.id] = cell
        return cell

    def _before(self, info: Any) -> None:
        request, source = current_request(self._shell), info.raw_cell or ""
        # Before IPython 8.3 only the request has the id.
        is_outer = source == request.get("content", {}).get("code")
        key = getattr(info, "cell_id", None) or (requested_cell(request) if is_outer else None)
        if key or info.store_history:
            self._running.clear()
        elif self._running:
            return
        self._claim_files()
        if self.is_hidden():
            return
        self._has_ids |= bool(key)
        for deleted in request.get("metadata", {}).get("deletedCells") or ():  # from JupyterLab
            self._cells.pop(deleted, None)
        count = len(self._shell.history_manager.input_hist_raw) if info.store_history else None
        twins = self.holding(source)
        cell = self._add(key, source, count)
        # A file is named by its text. It goes to the cell that ran last, as when VS Code has given a cell a new id.
        for name, owner in self._owners.items():
            if owner in twins:
                self._owners[name] = cell.id
        self._running.append(info)

    def _after(self, result: Any) -> None:
        if self.is_hidden():
            self._claim_files(hidden=True)
        elif self._running and (result is None or result.info is self._running[0]):
            self._running.pop()


def _cached_text(filename: str) -> str:
    entry: Any = linecache.cache.get(filename, ())
    return "".join(entry[2]) if len(entry) > 2 else ""
