"""What a fixer hands back: edits, and wishes that are carried out together with those of other fixers."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field

from ipython_pickleviz.repair.edits.ops import Import, Op
from ipython_pickleviz.repair.syntax.document import document_of, parent, statement_of
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import owner_of
from ipython_pickleviz.report.model import Comparison


@dataclass(frozen=True)
class Restore:
    """How one attribute is left out of an object's state, and comes back in the worker."""

    owner: ast.ClassDef
    attribute: str
    save: str | None = None
    """The expression that travels in its place; ``None`` to leave the attribute out."""
    load: tuple[str, ...] = ()
    """The statements that bring it back. ``self.attribute`` holds what was saved."""
    condition: str = ""
    """Unless this holds, before saving and after loading alike, the attribute travels as it is."""
    per_process: bool = False
    """True to run ``load`` at first use in each process, which also covers forked workers."""
    inherit: str = ""
    """With ``per_process``, the statement that a forked worker runs instead; ``load`` then serves the others."""
    blank: bool = False
    """True if it starts afresh in the worker, so that there is nothing to compare."""
    line: int = 0
    """Attributes come back in the order of the lines that made them."""
    torch_module: bool = False
    submodule: bool = False
    slots: bool = False
    """True if the object that was checked keeps attributes in slots."""


@dataclass(frozen=True)
class Export:
    """A global of a cell or script that workers must be able to look up."""

    document: str
    name: str
    leaves_script: bool = False
    """True if other programs must find it, so that the top of a script will not do."""


@dataclass(frozen=True)
class Share:
    """What a call of ``share_with_workers`` must hold before a statement runs."""

    before: ast.stmt
    names: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()
    """Calls that each worker makes first."""


@dataclass
class Change:
    """One fix. It is safe if something was observed, and there is nothing to note."""

    title: str
    notes: list[str] = field(default_factory=list)
    edits: list[Op] = field(default_factory=list)
    restores: list[Restore] = field(default_factory=list)
    exports: list[Export] = field(default_factory=list)
    shares: list[Share] = field(default_factory=list)
    only_helper: bool = False
    """True if all that it does is to write or update ``share_with_workers.py``."""
    moves: bool = False
    """True if a cell's exports move into a module. Otherwise they are shared."""
    observed: str = ""
    live: list[str] = field(default_factory=list)
    """The expressions of ``Live.code``."""
    carried: list[Op] = field(default_factory=list)
    """The edits that objects which exist get through ``live``, or through the new code of their functions."""
    prepare: list[str] = field(default_factory=list)
    """Those of ``Live.prepare``."""
    remakes: bool = False
    """True if objects must be made again, by running earlier cells."""
    rerun: list[str] = field(default_factory=list)
    """Cells to run again although they are not edited."""
    alters: bool = False
    """True if it is meant to change the data, as sorting does."""
    caveats: list[str] = field(default_factory=list)
    """Why Apply will not compare the results of those calls, or may not."""
    calls: list[Comparison] = field(default_factory=list)
    on_request_only: bool = False
    """True for an alternative that is never part of the composed repair."""
    id: str = ""
    """That of its fixer. It is filled in for the fixer."""

    def carry(self, *live: str) -> Change:
        """Say that no object has to be made again for the edits so far, given these expressions."""
        self.live += live
        self.carried += self.edits
        return self

    def take_in(self, other: Change) -> None:
        """Add the same fixer's change for another way to the culprit."""
        self.notes += [note for note in other.notes if note not in self.notes]
        for name in ("edits", "restores", "exports", "shares", "live", "prepare", "carried"):
            getattr(self, name).extend(getattr(other, name))
        self.remakes |= other.remakes
        self.observed = other.observed and self.observed

    def name(self, program: Program, dotted: str, at: ast.AST) -> str:
        """Return how to spell a module, or ``module:member``, at this node, and import it where that is needed."""
        module, _, member = dotted.partition(":")
        word = member or module.split(".")[0]
        meaning = f"{module}.{member}" if member else word
        spelling = member or module
        statement = f"from {module} import {member}" if member else f"import {module}"
        bindings = program.bindings(word, at)
        if any(program.imported(binding) != meaning for binding in bindings):
            spelling = program.fresh(f"_{word}", (document_of(at).key, dotted), at)
            statement += f" as {spelling}"
        elif owner_of(word, at) is None and any(_is_ready(program, binding, spelling, at) for binding in bindings):
            return spelling
        self.edits.append(Import(document_of(at).tree, statement))
        return spelling

    def partial(self, program: Program, function: str, arguments: Sequence[str], at: ast.AST) -> str:
        """Return the source of a function with these arguments bound to it, if there are any."""
        if not arguments:
            return function
        return f"{self.name(program, 'functools:partial', at)}({function}, {', '.join(arguments)})"

    def export(self, name: str, at: ast.AST) -> None:
        """Let workers look up a global, if they have to import it. One in a module they already can."""
        if document_of(at).kind != "file":
            self.exports.append(Export(document_of(at).key, name))


def _is_ready(program: Program, binding: ast.AST, spelling: str, at: ast.AST) -> bool:
    whole = "." not in spelling or (isinstance(binding, ast.alias) and binding.name == spelling)
    top = isinstance(parent(statement_of(binding)), ast.Module)
    return whole and top and program.order(binding) < program.order(at)
