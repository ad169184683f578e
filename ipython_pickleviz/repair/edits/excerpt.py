"""Hide the statements that no edit comes near, since LibCST takes a second for a long file."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from itertools import groupby

from ipython_pickleviz.repair.edits import ops
from ipython_pickleviz.repair.syntax.document import NEWLINE, Document, ancestors, end, first_line, start


class Excerpt:
    """In ``text``, a string of as many lines stands for each run of such statements. The rest keeps its position."""

    def __init__(self, document: Document, edits: Sequence[ops.Op]) -> None:
        self._document = document
        self._wanted = {node for edit in edits for node in (edit.node, *ancestors(edit.node))}
        # What is hidden could not be indented with the statement around it.
        self._wanted |= {node for edit in edits if isinstance(edit, ops.Guard) for node in ast.walk(edit.node)}
        body = document.tree.body
        if any(isinstance(edit, ops.Import) for edit in edits):
            self._wanted |= {*body[:1], *(item for item in body if isinstance(item, (ast.Import, ast.ImportFrom)))}
        indented = (item for item in body if any(self._starts_line(block[0]) for block in _blocks(item)))
        self._model = next(indented, None)
        """The first indented block, from which new code takes its indentation."""
        self._offsets = [0, *(found.end() for found in NEWLINE.finditer(document.text))]
        self._hidden: dict[str, str] = {}
        marker = "hidden"
        while marker in document.text:
            marker += "_"
        pieces, at = [], 0
        for first, last in self._spans(document.tree):
            original = document.text[first:last]
            stand_in = f'"""{marker} {len(self._hidden)}{" ".join(NEWLINE.findall(original))}"""'
            self._hidden[stand_in] = original
            pieces += [document.text[at:first], stand_in]
            at = last
        self.text = "".join([*pieces, document.text[at:]])

    def restore(self, text: str) -> str:
        """Put the hidden statements back into an edited ``text``."""
        for stand_in, original in self._hidden.items():
            text = text.replace(stand_in, original)
        return text

    def _spans(self, holder: ast.AST) -> Iterator[tuple[int, int]]:
        """Yield the offsets of the runs to hide, in order."""
        for block in _blocks(holder):
            hides = [self._can_hide(block, index) for index in range(len(block))]
            for hidden, group in groupby(zip(block, hides, strict=True), key=lambda pair: pair[1]):
                run = [statement for statement, _ in group]
                if hidden:
                    yield self._offset(first_line(run[0]), start(run[0])[1]), self._offset(*end(run[-1]))
                else:
                    yield from (span for statement in run for span in self._spans(statement))

    def _can_hide(self, block: Sequence[ast.stmt], index: int) -> bool:
        """An edit moves the blank lines of its neighbours, and the last statement owns the comments below it."""
        statement = block[index]
        if statement is block[-1] or statement is self._model:
            return False
        if not self._wanted.isdisjoint(block[max(index - 1, 0) : index + 2]):
            return False
        return self._starts_line(statement) and self._starts_line(block[index + 1])

    def _starts_line(self, statement: ast.stmt) -> bool:
        number, column = first_line(statement), start(statement)[1]
        line = self._document.lines[number - 1]
        if number > 1 and self._document.lines[number - 2].endswith("\\"):
            return False
        return not line[:column].strip() and (number == statement.lineno or line[column : column + 1] == "@")

    def _offset(self, line: int, offset: int) -> int:
        return self._offsets[line - 1] + self._document.position(line, offset)[1]


def _blocks(node: ast.AST) -> Iterator[list[ast.stmt]]:
    for name in ("body", "handlers", "cases", "orelse", "finalbody"):
        children = getattr(node, name, [])
        if name in ("handlers", "cases"):
            yield from (child.body for child in children)
        elif children:
            yield children
