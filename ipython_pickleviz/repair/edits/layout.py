"""Lay out new code in a LibCST tree: its indentation, blank lines and comments, and the place of an import."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

import libcst as cst

from ipython_pickleviz.repair.syntax.modules import import_rank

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


def parse_expression(text: str) -> cst.BaseExpression:
    """Parse a new expression, with parentheses only where it needs them."""
    node = cst.parse_expression(f"({text})")
    try:
        ast.parse(text, mode="eval")
    except SyntaxError:
        return node
    return node.with_changes(lpar=node.lpar[1:], rpar=node.rpar[:-1])


def with_import(module: cst.Module, text: str) -> cst.Module:
    """Add an import to those that open the module, in sorted order where they are sorted."""
    body: list[Any] = list(module.body)
    codes = [module.code_for_node(item.with_changes(leading_lines=())).strip() for item in body]
    first = int(module.get_docstring() is not None)
    while first < len(body) and codes[first].startswith("from __future__"):
        first += 1
    last = first
    while last < len(body) and codes[last].startswith(("import ", "from ")):
        last += 1
    if text in codes[first:last]:
        return module
    at = next((index for index in range(first, last) if import_rank(codes[index]) > import_rank(text)), last)
    new = parse_statements(text)[0]
    if at == first and at < len(body):
        blanks, comments = split_comments(body[at].leading_lines)
        new = new.with_changes(leading_lines=blanks[:1])
        body[at] = body[at].with_changes(leading_lines=comments)
    if first == last < len(body):  # Where there were imports already, the author's spacing stays.
        body[at] = blank_lines(body[at], 2 if isinstance(body[at], (cst.FunctionDef, cst.ClassDef)) else 1)
    elif first == at < last and import_rank(codes[at])[:2] != import_rank(text)[:2]:
        body[at] = blank_lines(body[at], 1)
    return module.with_changes(body=[*body[:at], new, *body[at:]])
