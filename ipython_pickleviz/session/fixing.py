"""Apply where nothing can edit the notebook: repair the files and the kernel, and hand over the cells."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from ipython_pickleviz.notebook.frontend import can_rewrite_cell, frontend
from ipython_pickleviz.notebook.history import History
from ipython_pickleviz.notebook.rewriting import CellRun, Rewriter
from ipython_pickleviz.notebook.shell import current_request, requested_cell, running_shell
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.render.progress import Progress
from ipython_pickleviz.repair.live.leftovers import advice_on
from ipython_pickleviz.report.errors import RepairConflictError
from ipython_pickleviz.report.legible import print_legibly
from ipython_pickleviz.report.model import Fix, Repair, ReportData
from ipython_pickleviz.session.applying import Applied, apply
from ipython_pickleviz.session.handover import Aftermath, Handover, Tell, joined


class Fixing:
    """The repairs of one report that has been shown."""

    last: ClassVar[Fixing | None] = None
    _stack: ClassVar[list[tuple[Applied, Aftermath]]] = []
    _follower: ClassVar[_Follower | None] = None

    def __init__(self, data: ReportData, root: Path) -> None:
        self._data, self._root = data, root
        request = current_request(running_shell())  # a click does not say from which cell or editor it comes
        self._home, self.rewrites = requested_cell(request), can_rewrite_cell(request)
        self.view: Callable[[str, dict[str, Any]], None] | None = None
        """Shows a handover in the report's widget, beside the fix that has this key."""

    def serve(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """Answer the widget."""

        def act() -> Handover:
            edits = self._edits(request.get("finding"), request.get("title"))
            return self.undo(edits) if request["action"] == "undo" else self.apply(edits)

        return _answer(act)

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
        follower = Fixing._follower = Fixing._follower or _Follower()
        if earlier := next((aftermath for applied, aftermath in self._stack if applied.edits is edits), None):
            return follower.handover(earlier)
        history = History.of(running_shell())
        for edit in edits.cells:
            if (history.source(edit.id) or edit.before).strip() != edit.before.strip():
                raise RepairConflictError(f"{_name(edits, edit.id)} has changed since the check; check again")
        applied = apply(edits, self._root)
        compared = f"Verified. {applied.compared}" if applied.verified else applied.compared
        done = f"Repair applied to {_places(edits)}. {compared}"
        edited = [
            (follower.rewriter.expect(edit.id, _name(edits, edit.id), edit.before, edit.after), edit.before)
            for edit in edits.cells
        ]
        to_run = {key: (_name(edits, key), history.source(key) or "") for key in applied.rerun}
        aftermath = Aftermath(done, self._home, self.rewrites, edited, to_run)
        if self.view is not None:
            aftermath.views.append(partial(self.view, self._key(edits)))
        self._stack.append((applied, aftermath))
        return follower.follow(aftermath, edits)

    def _key(self, edits: Fix | Repair) -> str:
        """As ``widget/kernel.ts`` forms it."""
        for index, finding in enumerate(self._data.findings):
            for fix in finding.fixes:
                if fix is edits:
                    return f"{index} {fix.title}"
        return "all"

    @classmethod
    def undo(cls, edits: Fix | Repair | None = None) -> Handover:
        """Take back the last repair."""
        if not (cls._stack and cls._follower) or (edits and all(item.edits is not edits for item, _ in cls._stack)):
            raise RepairConflictError("there is no repair to undo")
        applied, aftermath = cls._stack[-1]
        if edits and applied.edits is not edits:
            raise RepairConflictError("a later repair builds on this one; undo that first")
        applied.undo()
        cls._stack.pop()
        aftermath.undo(f"Repair undone in {_places(applied.edits)}. {advice_on(applied.stale)}".strip())
        return cls._follower.follow(aftermath, applied.edits)

    def by_word(self, word: str) -> Handover:
        if word == "all":
            return self.apply(self._edits(None)) if self._data.findings else Handover(_NOTHING)
        return self.apply(self._edits(int(word) - 1))


class _Follower:
    """Keeps the views of the latest repair up to date. Running a cell clears its view, so that gets a new one."""

    def __init__(self) -> None:
        self.rewriter = Rewriter(running_shell(), self._begun, self._ended)
        self._latest: tuple[Aftermath, Fix | Repair] | None = None
        self._predates = False
        """Whether the latest Apply or Undo was made before the running cell began."""
        self._progress = Progress()

    def follow(self, aftermath: Aftermath, edits: Fix | Repair) -> Handover:
        if self._latest is not None:
            self._latest[0].tell(self._latest[0].brief())
        self._latest, self._predates = (aftermath, edits), False
        aftermath.tell(aftermath.handover(self.rewriter.cells))
        return self.handover(aftermath)

    def handover(self, aftermath: Aftermath) -> Handover:
        """For `%picklecheck fix`, which prints it in another cell."""
        return aftermath.handover(self.rewriter.cells, at_home=False)

    def _begun(self, run: CellRun) -> None:
        self._predates = True
        if run.rewritten:
            self._progress.say("picklecheck replaces this cell's text when the run ends. Do not edit it until then.")

    def _ended(self, run: CellRun) -> None:
        self._progress.close()
        if self._latest is None or not self._predates:
            return
        aftermath, edits = self._latest
        was_left_to_run = aftermath.note(run)
        is_home = run.id is not None and run.id == aftermath.home
        is_unfinished = bool(aftermath.to_run) or any(cell.waits for cell in self.rewriter.cells)
        if frontend() != "terminal" and (run.is_news or was_left_to_run or (is_home and is_unfinished)):
            aftermath.home = run.id
            if view := _show(aftermath.handover(self.rewriter.cells), edits):
                aftermath.views.append(view)
        aftermath.tell(aftermath.handover(self.rewriter.cells))


def _show(handover: Handover, edits: Fix | Repair) -> Tell | None:
    from ipython_pickleviz.render.bundle import show_handover

    lines = [handover.done, handover.todo, handover.waiting]
    if handover.undoable:
        lines.append("`%picklecheck fix undo` takes the repair back.")
    return show_handover(
        asdict(handover), " ".join(filter(None, lines)), lambda _: _answer(partial(Fixing.undo, edits))
    )


def _answer(act: Callable[[], Handover]) -> dict[str, Any]:
    """Do what a button asks. What comes of it reaches the views as their state, so only an error is answered."""
    try:
        if History.of(running_shell()).is_running:  # JupyterLab may send this past a cell
            raise RepairConflictError("a cell is running; try again once it has ended")
        act()
    except RepairConflictError as error:
        return {"error": f"Nothing was changed: {error}."}
    except Exception as error:
        return {"error": f"picklecheck failed with {reflect.error_text(error)}"}
    return {}


_NOTHING = "There is nothing to repair. `%picklecheck fix` applies the repair of the last report that was shown."


def fix_last(word: str) -> None:
    """``%picklecheck fix``, with ``all``, ``undo`` or the number of a finding."""
    if word not in ("all", "undo") and not word.isdecimal():
        raise RepairConflictError(f"`fix` takes the number of a finding, `all` or `undo`, not {word!r}")
    last = Fixing.last
    handover = Fixing.undo() if word == "undo" else Handover(_NOTHING) if last is None else last.by_word(word)
    cells = (f"# ---- {name} ----\n{source.rstrip()}" for name, source in handover.cells)
    print_legibly("\n\n".join(filter(None, (handover.done, handover.todo, handover.waiting, *cells))))


def _name(edits: Fix | Repair, key: str) -> str:
    count = next((step.execution_count for step in edits.steps if step.id == key), None)
    return "the edited cell" if count is None else f"In [{count}]"


def _places(edits: Fix | Repair) -> str:
    return joined(["the kernel", *(f"`{edit.path}`" for edit in edits.files)])
