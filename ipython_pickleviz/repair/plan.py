"""The public object behind ``report.repair``."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from ipython_pickleviz.repair.files import Receipt, apply_files, reload_modules, undo_files
from ipython_pickleviz.report.errors import RepairConflictError
from ipython_pickleviz.report.legible import legible
from ipython_pickleviz.report.model import CellEdit, Compared, FileEdit, Repair, RerunStep, Safety


class Applied(Protocol):
    """A repair that is in place."""

    rerun: tuple[str, ...]
    comparison: Compared
    compared: str
    stale: dict[str, int]

    def undo(self) -> None: ...


class RepairPlan:
    """The best fix of every finding, composed. Print it to see the diff and the steps."""

    def __init__(
        self, repair: Repair, root: Path, findings: int = 0, applier: Callable[[Repair, Path], Applied] | None = None
    ) -> None:
        self._applier = applier
        self._applied: Applied | None = None
        self._findings = findings
        self._repair = repair
        self._root = root
        self._receipt: Receipt | None = None

    @property
    def cells(self) -> tuple[CellEdit, ...]:
        """The cells to edit, each with its whole source before and after."""
        return self._repair.cells

    @property
    def files(self) -> tuple[FileEdit, ...]:
        """The files to write."""
        return self._repair.files

    @property
    def rerun(self) -> tuple[str, ...]:
        """After `write_files`, the ids of the cells to run again, in order."""
        return self._repair.rerun

    @property
    def steps(self) -> tuple[RerunStep, ...]:
        """The same cells, with their execution counts and cautions."""
        return self._repair.steps

    @property
    def reload(self) -> tuple[str, ...]:
        """The modules to reload before the cells run."""
        return self._repair.reload

    @property
    def safety(self) -> Safety:
        """``safe`` if that was observed, else ``review``."""
        return self._repair.safety

    @property
    def notes(self) -> tuple[str, ...]:
        """What was observed, or what may change."""
        return self._repair.notes

    @property
    def covers(self) -> tuple[int, ...]:
        """The indices of the findings that it repairs."""
        return self._repair.covers

    @property
    def fix_ids(self) -> tuple[str, ...]:
        """For each of `covers`, the id of the fix that was taken."""
        return self._repair.fix_ids

    @property
    def diff(self) -> str:
        """All edits, as a unified diff."""
        return self._repair.diff

    @property
    def verified(self) -> bool:
        """True once `apply` has seen workers give the results that the parent gave."""
        return self.comparison == "verified"

    @property
    def comparison(self) -> Compared | None:
        """After `apply`: ``verified``, ``same state`` or ``not compared``."""
        return None if self._applied is None else self._applied.comparison

    @property
    def compared(self) -> str:
        """What `apply` compared, or why it could not."""
        return "" if self._applied is None else self._applied.compared

    def apply(self) -> tuple[str, ...]:
        """Write the files, bring the kernel up to date, and return the ids of the cells that are left to run.

        Editing the cells is left to you. If a worker would get other data than the parent has, nothing is changed and
        ``RepairMismatchError`` says where.
        """
        if self._applier is None:
            raise RepairConflictError("only the repair of a report can be applied")
        if self._applied is None:
            if self._receipt is not None:
                raise RepairConflictError("write_files() has been called; run the cells in `rerun`, or undo_files()")
            self._applied = self._applier(self._repair, self._root)
        return self._applied.rerun

    def undo(self) -> tuple[str, ...]:
        """Take back `apply`, in the files and in the kernel.

        Returns the ids of the cells that have run since with the repaired code, which stays until they run again.
        """
        if self._applied is None:
            raise RepairConflictError("there is nothing to undo: apply() has not been called")
        self._applied.undo()
        applied, self._applied = self._applied, None
        return tuple(applied.stale)

    def write_files(self, *, reload: bool = True) -> tuple[Path, ...]:
        """Write the files, all or none, reload their modules, and return their paths. Cells are left to you."""
        if self._receipt is None:
            self._receipt = apply_files(self.files, self._root)
        if reload:
            reload_modules(self.reload)
        return tuple(self._root / edit.path for edit in self.files)

    def undo_files(self, *, reload: bool = True) -> None:
        """Take back `write_files`, unless a file has been edited since."""
        if self._receipt is None:
            raise RepairConflictError("there is nothing to undo: write_files() has not been called")
        undo_files(self._receipt)
        self._receipt = None
        if reload:
            reload_modules(self.reload)

    def __str__(self) -> str:
        lines = [f"Repair ({self.safety})", *(f"  - {note}" for note in self.notes)]
        if left := [f"#{index + 1}" for index in range(self._findings) if self.covers and index not in self.covers]:
            lines.append(f"  - It does not repair {', '.join(left)}.")
        if self.diff:
            lines += ["", self.diff.rstrip("\n"), ""]
        if self.reload:
            lines.append(f"Reload: {', '.join(self.reload)}")
        if self.steps:
            lines.append("Run again, in this order:")
        for step in self.steps:
            name = f"cell {step.id}" if step.execution_count is None else f"In [{step.execution_count}]"
            lines.append(f"  {name}  ({step.caution})" if step.caution else f"  {name}")
        return legible("\n".join(lines).rstrip("\n"))

    def __repr__(self) -> str:
        return str(self)
