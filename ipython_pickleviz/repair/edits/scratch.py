"""Edit a definition on its way to another place."""

from __future__ import annotations

import ast

from ipython_pickleviz.repair.edits.ops import Op
from ipython_pickleviz.repair.edits.rewrite import rewrite
from ipython_pickleviz.repair.syntax.document import Document, document_of, with_comments
from ipython_pickleviz.repair.syntax.scopes import Definition


def copy_of(definition: Definition, *, decorated: bool = True) -> Definition:
    """Return the definition, with its comments, as the only statement of a document of its own."""
    document = Document("", "file", with_comments(definition) + "\n")
    copy = document.tree.body[0]
    assert isinstance(copy, Definition)
    if decorated or not copy.decorator_list:
        return copy
    lines = document.lines[: copy.decorator_list[0].lineno - 1] + document.lines[copy.lineno - 1 :]
    bare = Document("", "file", "\n".join(lines)).tree.body[0]
    assert isinstance(bare, Definition)
    return bare


def text_of(copy: ast.AST, edits: list[Op]) -> str:
    """Return the source of a copy after these edits."""
    return next(iter(rewrite(edits)), document_of(copy)).text.rstrip("\n")
