"""Blank lines and comments around LibCST statements."""

from __future__ import annotations

from collections.abc import Sequence

import libcst as cst

Statement = cst.SimpleStatementLine | cst.BaseCompoundStatement


class _HostIndentation(cst.CSTTransformer):
    def leave_IndentedBlock(self, original_node: cst.IndentedBlock, updated_node: cst.IndentedBlock) -> cst.BaseSuite:  # noqa: N802
        return updated_node.with_changes(indent=None)

    def leave_EmptyLine(self, original_node: cst.EmptyLine, updated_node: cst.EmptyLine) -> cst.EmptyLine:  # noqa: N802
        return updated_node if updated_node.comment else cst.EmptyLine(indent=False)


def parse_statements(text: str) -> list[Statement]:
    """Parse new statements, which will take on the indentation of the document that they go into."""
    module = cst.parse_module(text + "\n").visit(_HostIndentation())
    body = list(module.body)
    if body:
        body[0] = body[0].with_changes(leading_lines=module.header)
    return body


def split_comments(lines: Sequence[cst.EmptyLine]) -> tuple[list[cst.EmptyLine], list[cst.EmptyLine]]:
    """Split the lines above a statement into the earlier ones and the comments that touch it."""
    cut = len(lines)
    while cut and lines[cut - 1].comment:
        cut -= 1
    return list(lines[:cut]), list(lines[cut:])


def blank_lines(statement: Statement, count: int, *, exactly: bool = False) -> Statement:
    """Return the statement with at least so many blank lines above it and its comments."""
    lines = list(statement.leading_lines)
    present = next((index for index, line in enumerate(lines) if line.comment), len(lines))
    if present == count or (present > count and not exactly):
        return statement
    return statement.with_changes(leading_lines=[*[cst.EmptyLine(indent=False)] * count, *lines[present:]])
