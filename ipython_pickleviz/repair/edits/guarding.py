"""Lay out the statements of a script that go under a main guard."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import libcst as cst

from ipython_pickleviz.repair.edits.layout import Statement, blank_lines, parse_expression
from ipython_pickleviz.repair.edits.ops import Guard
from ipython_pickleviz.repair.syntax.document import document_of, is_guard

_DEFINITIONS = (cst.FunctionDef, cst.ClassDef)


def under_guards(body: Sequence[Statement], guards: Sequence[Guard | None]) -> list[Statement]:
    """Return a module's body, given for each statement the edit that guards it, if one does."""
    result: list[Statement] = []
    last: list[tuple[Statement, Guard]] = []
    for at_end, pairs in groupby(zip(body, guards, strict=True), key=lambda pair: pair[1] and pair[1].at_end):
        run = list(pairs)
        guarded = [(statement, guard) for statement, guard in run if guard]
        if at_end:
            last += guarded
        else:
            _extend(result, [_guard(guarded)] if guarded else [statement for statement, _ in run])
    if last:
        _extend(result, [_guard(last)])
    return result


def _extend(body: list[Statement], more: Sequence[Statement]) -> None:
    """Add statements that had other neighbours before."""
    gap = 0
    if body:
        gap = 2 if isinstance(body[-1], _DEFINITIONS) or isinstance(more[0], _DEFINITIONS) else 1
    body += [blank_lines(more[0], gap, exactly=not body), *more[1:]]


def _guard(run: Sequence[tuple[Statement, Guard]]) -> Statement:
    """Return one guard around these statements. A guard that the script had is merged into it."""
    inner: list[Statement] = []
    for statement, edit in run:
        inner += map(_closed_up, _unwrapped(statement) if is_guard(edit.node) else [statement])
    block = cst.IndentedBlock([blank_lines(inner[0], 0, exactly=True), *inner[1:]])
    text = document_of(run[0][1].node).text
    quote = "'" if text.count("'") > text.count('"') else '"'
    return cst.If(parse_expression(f"__name__ == {quote}__main__{quote}"), block)


def _unwrapped(guard: Any) -> list[Statement]:
    if not isinstance(guard, cst.If) or guard.orelse or not isinstance(guard.body, cst.IndentedBlock):
        return [guard]
    body: list[Any] = list(guard.body.body)
    return [body[0].with_changes(leading_lines=[*guard.leading_lines, *body[0].leading_lines]), *body[1:]]


def _closed_up(statement: Statement) -> Statement:
    """Inside a block, one blank line is enough, and it is not indented."""
    lines: list[cst.EmptyLine] = []
    for line in statement.leading_lines:
        if line.comment:
            lines.append(line.with_changes(indent=True))
        elif not lines or lines[-1].comment:
            lines.append(cst.EmptyLine(indent=False))
    return statement.with_changes(leading_lines=lines)
