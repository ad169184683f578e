"""Plan what Apply does in the running kernel."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Collection, Sequence

from ipython_pickleviz import helper
from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import Insert, Op
from ipython_pickleviz.repair.syntax.document import Document, segment
from ipython_pickleviz.repair.syntax.magics import PLACEHOLDER, parse
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import Definition, callee, function_of, locals_of
from ipython_pickleviz.report.model import Live

CHANGES_DATA = "this fix is meant to change the data; it has worked if the next run no longer shows the finding"


def new_statements(old: Document, new: Document, edits: Sequence[Op]) -> tuple[int, ...]:
    """Return the positions of the statements that were added at the top level, as opposed to changed there."""
    texts = (edit.text for edit in edits if isinstance(edit, Insert) and edit.runs)
    inserted = {ast.dump(statement) for text in texts for statement in parse(text).body}
    earlier = Counter(map(ast.dump, old.tree.body))
    names = {item.name for item in old.tree.body if isinstance(item, Definition)}
    found = []
    for at, statement in enumerate(new.tree.body):
        earlier[dump := ast.dump(statement)] -= 1
        if isinstance(statement, Definition):
            is_new = statement.name not in names
        else:
            shares = callee(getattr(statement, "value", None)) == helper.NAME
            is_new = dump in inserted or shares or isinstance(statement, (ast.Import, ast.ImportFrom))
        if is_new and earlier[dump] < 0:
            found.append(at)
    return tuple(found)


def changes_magics(old: Document, new: Document) -> bool:
    """Whether a changed definition holds a magic, so that only its cell can define it."""
    earlier = set(map(ast.dump, old.tree.body))
    changed = (item for item in new.tree.body if isinstance(item, Definition) and ast.dump(item) not in earlier)
    return any(PLACEHOLDER.search(segment(item)) for item in changed)


def variables_of(program: Program, cells: Collection[str]) -> tuple[str, ...]:
    """Return the variables that these cells assign, other than by an import or a definition."""
    tables = (locals_of(cell.tree) for cell in program.cells if cell.key in cells)
    bindings = (node for table in tables for nodes in table.values() for node in nodes)
    names = (node.id for node in bindings if isinstance(node, ast.Name) and not function_of(node))
    return tuple(name for name in dict.fromkeys(names) if name in program.workspace.names)


def plan(changes: Sequence[Change], rerun: Sequence[str]) -> Live:
    """Return what holds whether the objects are brought up to date where they are, or made again."""
    restores = (item for change in changes for item in change.restores if item.blank or not item.load)
    caveat = CHANGES_DATA if any(change.alters for change in changes) else ""
    if all(change.only_helper for change in changes):
        caveat = "only `share_with_workers.py` is written, and none of your code changes"
    return Live(
        titles=tuple(dict.fromkeys(change.title for change in changes)),
        prepare=tuple(dict.fromkeys(line for change in changes for line in change.prepare)),
        rerun=tuple(rerun),
        comparisons=tuple(dict.fromkeys(call for change in changes for call in change.calls)),
        unsent=tuple(dict.fromkeys(f"{item.owner.name}.{item.attribute}" for item in restores)),
        caveat=caveat,
    )


def what_will_not_be_compared(live: Live, changes: Sequence[Change], *, can_fork: bool) -> list[str]:
    """Return the sentence that a user should read before the click, if there is one."""
    if reason := live.why_not_compared(can_fork=can_fork):
        return [f"Not compared: {reason}."] if live.comparisons else []
    return [f"Results may not be compared: {caveat}." for change in changes for caveat in change.caveats][:1]
