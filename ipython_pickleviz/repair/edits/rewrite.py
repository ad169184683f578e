"""Carry out edits that fit together, one document at a time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ipython_pickleviz.repair.edits import ops
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.syntax.document import Document, document_of, inside


def rewrite(edits: Iterable[ops.Op]) -> list[Document]:
    """Return the edited version of each document that the edits touch."""
    grouped: dict[Document, list[ops.Op]] = {}
    for edit in dict.fromkeys(edits):
        grouped.setdefault(document_of(edit.node), []).append(edit)
    if any(map(clash, grouped.values())):
        raise CannotFixError("two edits overlap")
    if not grouped:
        return []
    from ipython_pickleviz.repair.edits.editor import edit_document

    return [edit_document(document, group) for document, group in grouped.items()]


def clash(edits: Sequence[ops.Op]) -> bool:
    """Whether one of the edits would throw away another."""
    for whole in (edit for edit in edits if isinstance(edit, ops.Replace)):
        for other in edits:
            beside = other.node is whole.node and isinstance(other, (ops.Insert, ops.Wrap))
            if other != whole and not beside and inside(other.node, whole.node):
                return True
    return False
