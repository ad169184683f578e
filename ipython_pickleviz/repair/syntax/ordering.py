"""The order in which cells would run in a fresh kernel."""

from __future__ import annotations

from ipython_pickleviz.repair.syntax.document import Document, end, start
from ipython_pickleviz.repair.syntax.scopes import function_of, global_names, locals_of, value_of


def in_order(cells: list[Document]) -> list[Document]:
    """Sort cells from the order of their last runs into one in which they could run afresh."""
    ordered: list[Document] = []
    entered: set[str] = set()
    bound: set[str] = set()
    binders: dict[str, list[Document]] = {}
    for cell in cells:
        for name in locals_of(cell.tree):
            binders.setdefault(name, []).append(cell)

    def enter(cell: Document, depth: int) -> None:
        entered.add(cell.key)
        own = locals_of(cell.tree)
        for node in global_names(cell.tree):
            if node.id in bound or function_of(node) or depth > 100:
                continue
            if node.id in own and max(end(own[node.id][0]), end(value_of(own[node.id][0]) or cell.tree)) <= start(node):
                continue
            if earlier := next((item for item in binders.get(node.id, ()) if item.key not in entered), None):
                enter(earlier, depth + 1)
        ordered.append(cell)
        bound.update(own)

    for cell in cells:
        if cell.key not in entered:
            enter(cell, 0)
    return ordered
