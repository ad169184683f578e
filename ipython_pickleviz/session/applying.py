"""Apply a repair: write its files, prove it in copies of the kernel, and only then change the kernel itself."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from ipython_pickleviz import helper, real_time
from ipython_pickleviz.notebook.history import History
from ipython_pickleviz.notebook.shell import current_request, running_shell
from ipython_pickleviz.objects import reflect
from ipython_pickleviz.proof.comparison import WORDS, Proof
from ipython_pickleviz.render.progress import Progress
from ipython_pickleviz.repair.files import Receipt, apply_files, reload_modules, undo_files, without_used_files
from ipython_pickleviz.repair.live.journal import Journal
from ipython_pickleviz.repair.live.leftovers import cells_run_since, inputs_of
from ipython_pickleviz.report.errors import RepairConflictError, RepairMismatchError
from ipython_pickleviz.report.model import Compared, Fix, Live, Repair, ReportData

_ADDED_FUNCTION = re.compile(r"^\+\s*def (\w+)", re.MULTILINE)
_HELPER_DIFF = f"+++ {helper.FILE}"
_unreported: list[Applied] = []
"""Holds the last repair until the next report on its calls has said what was compared."""


@dataclass
class Applied:
    """A repair that is in place."""

    edits: Fix | Repair
    receipt: Receipt
    rerun: tuple[str, ...] = ()
    comparison: Compared = "not compared"
    compared: str = ""
    journal: Journal = field(default_factory=Journal)
    since: int = field(default_factory=lambda: len(inputs_of(running_shell())))
    """The number of the first input after the repair."""
    stale: dict[str, int] = field(default_factory=dict)
    """After Undo, the cells that have left repaired code in the kernel: the number of each one's input, by its id."""

    @property
    def verified(self) -> bool:
        return self.comparison == "verified"

    def undo(self) -> None:
        """A new file stays if another notebook has come to import it."""
        undo_files(without_used_files(self.receipt, os.path.basename(os.environ.get("JPY_SESSION_NAME", ""))))
        self.take_back()

    def take_back(self) -> None:
        """Undo it in the kernel, once the files are restored."""
        _unreported.clear()
        if (shell := running_shell()) is not None:
            sources = {key: History.of(shell).source(key) or "" for key in self.rerun}
            sources |= {edit.id: edit.after for edit in self.edits.cells}
            self.stale = cells_run_since(inputs_of(shell), self.since, sources)
        self.journal.undo()
        live = self.edits.live
        for edit in self.edits.files:
            if edit.base is None:
                sys.modules.pop(Path(edit.path).stem, None)
        if live is None or live.remakes:
            reload_modules(self.edits.reload)


def apply(edits: Fix | Repair, root: Path) -> Applied:
    """Either all of it is done or, with a ``RepairConflictError``, nothing."""
    shell, live = running_shell(), edits.live
    applied = Applied(edits, apply_files(edits.files, root), edits.rerun)
    proof = Proof("not compared", "that is done only for a check in a notebook, by this release or a later one")
    try:
        if live is not None and shell is not None:
            applied.rerun, proof = live.rerun, _compare(shell, live, applied)
        if proof.outcome == "different":
            raise RepairMismatchError(f"the repair would change your data, so it was taken back: {proof.text}")
        applied.comparison = proof.outcome
        _update(shell, applied, applied.journal)
    except BaseException as error:
        undo_files(applied.receipt)
        applied.take_back()
        if isinstance(error, RepairConflictError) or not isinstance(error, Exception):
            raise
        reason = f"the kernel could not be brought up to date ({reflect.error_text(error)}); run the check again"
        raise RepairConflictError(reason) from error
    text = proof.text.rstrip(".")
    applied.compared = f"{text[0].upper()}{text[1:]}." if applied.verified else f"{WORDS[applied.comparison]}: {text}."
    _unreported[:] = [applied]
    if shell is not None:
        History.of(shell).awaited = set(applied.rerun)
    return applied


def _update(shell: Any, applied: Applied, journal: Journal) -> None:
    from ipython_pickleviz.repair.live.patching import bring_up_to_date, evaluate

    edits = applied.edits
    if shell is not None and edits.live is not None:
        evaluate(shell, edits.live.prepare, journal)
    if shell is None or edits.live is None or edits.live.remakes:
        reload_modules(edits.reload)
    else:
        bring_up_to_date(shell, edits.live, edits.cells, applied.receipt, journal, History.of(shell).compiled)
    for edit in edits.cells if shell is not None else ():
        History.of(shell).edit(edit.id, edit.before, edit.after)
        journal.on_undo(History.of(shell).edit, edit.id, edit.after, edit.before)


def _compare(shell: Any, live: Live, applied: Applied) -> Proof:
    from ipython_pickleviz.session.comparing import Comparer

    history, progress, since = History.of(shell), Progress(), real_time.monotonic()
    keys = (*live.rerun, *(call.cell for call in live.comparisons))
    before = {key: source for key in keys if (source := history.source(key)) is not None}
    before |= {edit.id: edit.before for edit in applied.edits.cells}
    after = before | {edit.id: edit.after for edit in applied.edits.cells}
    new_functions = _ADDED_FUNCTION.findall(applied.edits.diff.partition(_HELPER_DIFF)[0])

    def tick() -> None:
        if not current_request(shell).get("content", {}).get("silent"):  # whoever asks silently shows its own
            progress.update(real_time.monotonic() - since, "comparing a worker's data with the notebook's")

    try:
        return Comparer(shell, live, before, after, partial(_update, shell, applied), tick).compare(new_functions)
    finally:
        progress.close()


def with_proof(data: ReportData, labels: Sequence[str]) -> ReportData:
    """Have the first report on the calls of a repair say what came of comparing them."""
    live = _unreported[0].edits.live if _unreported else None
    if live is None or {call.label.split(".")[0] for call in live.comparisons}.isdisjoint(
        at.split(".")[0] for at in labels
    ):
        return data
    applied = _unreported.pop()
    verified = live.titles if applied.verified else ()
    return replace(data, verified=verified, compared=applied.compared, comparison=applied.comparison)
