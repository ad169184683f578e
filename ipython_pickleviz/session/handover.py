"""Tell the user what a repair has left to do in the notebook, and keep that true as cells run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from ipython_pickleviz.notebook.rewriting import CellRun, EditedCell, same_text

Tell = Callable[[dict[str, Any]], None]


@dataclass(frozen=True)
class Handover:
    """What was done, and what is left to the user. ``view/host.ts`` reads it."""

    done: str
    todo: str = ""
    waiting: str = ""
    """What will become of the cells."""
    cells: tuple[tuple[str, str], ...] = ()
    """The name of each cell that may lack its code, and that code."""
    undoable: bool = False


@dataclass(eq=False)
class Aftermath:
    """What follows from one Apply, and from its Undo."""

    done: str
    home: str | None
    """The id of the cell whose output has the Undo button."""
    rewrites: bool
    """Whether cells rewrite themselves, or must be pasted."""
    edited: list[tuple[EditedCell, str]]
    """Each cell with its text before the repair."""
    to_run: dict[str, tuple[str, str]]
    """The name and the text of each cell that is left to run, by id."""
    views: list[Tell] = field(default_factory=list)
    undone: bool = False
    _has_run: bool = False
    _perhaps_pasted: list[EditedCell] = field(default_factory=list)

    def undo(self, done: str) -> None:
        self.done, self.undone, self.to_run = done, True, {}
        for cell, before in self.edited:
            cell.wanted = before
        self._perhaps_pasted = [cell for cell, before in self.edited if same_text(cell.shown, before)]

    def note(self, run: CellRun) -> bool:
        """Take in that a cell has run, and return whether it is one that this repair had left to run."""
        self._perhaps_pasted = [cell for cell in self._perhaps_pasted if cell is not run.edited]
        if run.edited is not None and run.edited.waits:
            return False
        found = [key for key, (_, source) in self.to_run.items() if key == run.id or same_text(source, run.source)]
        if found:
            del self.to_run[run.id if run.id in found else found[0]]
            self._has_run = True
        return bool(found)

    def tell(self, handover: Handover) -> None:
        for view in self.views:
            view(asdict(handover))

    def brief(self) -> Handover:
        """For the views of a repair that is not the latest."""
        return Handover(self.done, undoable=not self.undone)

    def handover(self, cells: list[EditedCell], *, at_home: bool = True) -> Handover:
        """``cells`` are those of earlier repairs too. Only ``at_home`` can a cell be called "the cell"."""
        waiting = [cell for cell in cells if cell.waits]
        changed = [cell for cell in cells if cell.changed and not same_text(cell.shown, cell.wanted)]
        pasted = [cell for cell in self._perhaps_pasted if not cell.changed]
        sentences = [self._waiting_text(waiting)] if waiting else []
        if changed:
            code = "from before the repair" if self.undone else "with the repair"
            sentences.append(f"Your own changes to {_names(changed)} are kept. Compare them with the code {code}.")
        if pasted:
            sentences.append(f"If you have pasted the repair into {_names(pasted)}, put this code back.")
        listed = tuple((cell.name, cell.wanted) for cell in (*waiting, *changed, *pasted))
        return Handover(self.done, self._todo(waiting, at_home=at_home), " ".join(sentences), listed, not self.undone)

    def _todo(self, waiting: list[EditedCell], *, at_home: bool) -> str:
        if at_home and list(self.to_run) == [self.home]:
            what = "the cell"
        elif self.to_run:
            what = joined([name for name, _ in self.to_run.values()])
        else:
            what = "" if self.undone or self._has_run else "the check"
        if self.rewrites or not waiting:
            return what and f"Run {what} again."
        paste = f"Paste the {'old' if self.undone else 'new'} code over {_names(waiting)}."
        return f"{paste} Then run {what} again." if what else paste

    def _waiting_text(self, waiting: list[EditedCell]) -> str:
        if not self.rewrites:
            lost = "the repair comes back" if self.undone else "the repair is lost"
            return (
                f"The notebook's text is not changed yet, so {lost} when such a cell runs again or the kernel restarts."
            )
        code = "back the old code" if self.undone else "the new code"
        if len(waiting) == 1:
            will, it = f"{_names(waiting)} takes {code} when it next runs.", "it"
        else:
            will, it = f"{_names(waiting)} take {code} when they next run.", "them"
        return f"{will} A restart of the kernel forgets that, so run or paste {it} first."


def _names(cells: list[EditedCell]) -> str:
    return joined([cell.name for cell in cells])


def joined(parts: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))
