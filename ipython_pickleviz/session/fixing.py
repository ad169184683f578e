"""Apply where nothing can edit the notebook: repair the files and the kernel, and hand over the cells to paste."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar

from ipython_pickleviz.notebook.history import History
from ipython_pickleviz.notebook.shell import running_shell
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.report.errors import RepairConflictError
from ipython_pickleviz.report.legible import print_legibly
from ipython_pickleviz.report.model import Fix, Repair, ReportData
from ipython_pickleviz.session.applying import Applied, apply


@dataclass(frozen=True)
class Handover:
    """What was done, and what is left to the user."""

    done: str
    todo: str = ""
    cells: tuple[tuple[str, str], ...] = ()
    """The name and the new source of each cell to paste."""


class Fixing:
    """The repairs of one report that has been shown."""

    last: ClassVar[Fixing | None] = None
    _stack: ClassVar[list[Applied]] = []

    def __init__(self, data: ReportData, root: Path) -> None:
        self._data, self._root = data, root

    def serve(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """Answer the widget."""
        try:
            if History.of(running_shell()).is_running:  # JupyterLab may send this past a cell
                raise RepairConflictError("a cell is running; try again once it has ended")
            edits = self._edits(request.get("finding"), request.get("title"))
            return asdict(self.undo(edits) if request["action"] == "undo" else self.apply(edits))
        except RepairConflictError as error:
            return {"error": f"Nothing was changed: {error}."}
        except Exception as error:
            return {"error": f"picklecheck failed with {reflect.error_text(error)}"}

    def _edits(self, finding: int | None, title: str | None = None) -> Fix | Repair:
        data = self._data
        if finding is None:
            if data.repair is None:
                raise RepairConflictError("no edit is known for the findings of this report; each has advice")
            return data.repair
        if not 0 <= finding < len(data.findings):
            raise RepairConflictError(f"the last report has no finding #{finding + 1}")
        for fix in data.findings[finding].fixes:
            if (fix.cells or fix.files) and title in (None, fix.title):
                return fix
        raise RepairConflictError(f"no edit is known for finding #{finding + 1}; it has advice")

    def apply(self, edits: Fix | Repair) -> Handover:
        """Asked twice, it says the same again."""
        applied = next((item for item in self._stack if item.edits is edits), None)
        if applied is None:
            history = History.of(running_shell())
            for edit in edits.cells:
                if (history.source(edit.id) or edit.before).strip() != edit.before.strip():
                    raise RepairConflictError(f"{_name(edits, edit.id)} has changed since the check; check again")
            applied = apply(edits, self._root)
            self._stack.append(applied)
        compared = f"Verified. {applied.compared}" if applied.verified else applied.compared
        done = f"Repair applied to {_places(edits)}. {compared}"
        cells = tuple((_name(edits, edit.id), edit.after) for edit in edits.cells)
        paste = (
            f"The notebook's text is not changed yet. Paste the new code over {_joined([name for name, _ in cells])}, "
            "or the repair is lost when such a cell runs again or the kernel restarts. "
        )
        runs = _joined([_name(edits, key) for key in applied.rerun])
        rerun = f"Then run {runs or 'the check'} again."
        return Handover(done, paste + rerun if cells else rerun, cells)

    @classmethod
    def undo(cls, edits: Fix | Repair | None = None) -> Handover:
        """Take back the last repair."""
        if not cls._stack or (edits and all(item.edits is not edits for item in cls._stack)):
            raise RepairConflictError("there is no repair to undo")
        if edits and cls._stack[-1].edits is not edits:
            raise RepairConflictError("a later repair builds on this one; undo that first")
        cls._stack[-1].undo()
        edits = cls._stack.pop().edits
        cells = tuple((_name(edits, edit.id), edit.before) for edit in edits.cells)
        todo = "If you have pasted its cells, put this code back." if cells else ""
        return Handover(f"Repair undone in {_places(edits)}.", todo, cells)

    def by_word(self, word: str) -> Handover:
        if word == "all":
            return self.apply(self._edits(None)) if self._data.findings else Handover(_NOTHING)
        return self.apply(self._edits(int(word) - 1))


_NOTHING = "There is nothing to repair. `%picklecheck fix` applies the repair of the last report that was shown."


def fix_last(word: str) -> None:
    """``%picklecheck fix``, with ``all``, ``undo`` or the number of a finding."""
    if word not in ("all", "undo") and not word.isdecimal():
        raise RepairConflictError(f"`fix` takes the number of a finding, `all` or `undo`, not {word!r}")
    last = Fixing.last
    handover = Fixing.undo() if word == "undo" else Handover(_NOTHING) if last is None else last.by_word(word)
    cells = (f"# ---- {name} ----\n{source.rstrip()}" for name, source in handover.cells)
    print_legibly("\n\n".join(filter(None, (handover.done, handover.todo, *cells))))


def _name(edits: Fix | Repair, key: str) -> str:
    count = next((step.execution_count for step in edits.steps if step.id == key), None)
    return "the edited cell" if count is None else f"In [{count}]"


def _places(edits: Fix | Repair) -> str:
    return _joined(["the kernel", *(f"`{edit.path}`" for edit in edits.files)])


def _joined(parts: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))
