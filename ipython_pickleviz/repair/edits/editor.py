"""Carry out edits with LibCST, which keeps comments, indentation and all that is not edited."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import libcst as cst
from libcst.metadata import CodeRange, MetadataWrapper, PositionProvider

from ipython_pickleviz.repair.edits import ops
from ipython_pickleviz.repair.edits.excerpt import Excerpt
from ipython_pickleviz.repair.edits.guarding import under_guards
from ipython_pickleviz.repair.edits.layout import (
    Statement,
    blank_lines,
    parse_expression,
    parse_statements,
    split_comments,
    with_import,
)
from ipython_pickleviz.repair.edits.signatures import with_argument, with_parameter, without_parameter
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.syntax.document import Document, document_of, end, start

_Key = tuple[object, ...]


@lru_cache(maxsize=16)
def _parsed(text: str) -> tuple[cst.Module, Mapping[cst.CSTNode, CodeRange]]:
    try:
        wrapper = MetadataWrapper(cst.parse_module(text), unsafe_skip_copy=True)
    except cst.ParserSyntaxError as error:
        raise CannotFixError("the code uses syntax that picklecheck cannot edit, so make the change by hand") from error
    return wrapper.module, wrapper.resolve(PositionProvider)


def edit_document(document: Document, edits: list[ops.Op]) -> Document:
    """Return the document after these edits, which must not overlap."""
    excerpt = Excerpt(document, edits)
    module, positions = _parsed(excerpt.text)
    editor = _Editor(document, edits, module, positions)
    result = module.visit(editor)
    if editor.waiting:
        raise CannotFixError("picklecheck cannot edit this kind of line, so make the change by hand")
    for text in sorted(edit.text for edit in edits if isinstance(edit, ops.Import)):
        result = with_import(result, text)
    edited = document.edited(excerpt.restore(result.code))
    if not edited.is_python:
        raise CannotFixError("the edit would break one of the cell's `%` or `!` lines")
    return edited


class _Editor(cst.CSTTransformer):
    def __init__(
        self, document: Document, edits: list[ops.Op], module: cst.Module, positions: Mapping[cst.CSTNode, CodeRange]
    ) -> None:
        self.module, self.positions = module, positions
        self.waiting: dict[_Key, list[ops.Op]] = {}
        self.guarded = {start(edit.node)[0]: edit for edit in edits if isinstance(edit, ops.Guard)}
        edits = [edit for edit in edits if not isinstance(edit, ops.Guard)]
        self.lines = {start(edit.node)[0] for edit in edits}
        for edit in edits:
            first = document.position(*start(edit.node)) if not isinstance(edit, ops.Import) else None
            if isinstance(edit.node, ast.stmt):
                self.waiting.setdefault((first,), []).append(edit)
            elif first:
                self.waiting.setdefault((first, document.position(*end(edit.node))), []).append(edit)

    def on_visit(self, node: cst.CSTNode) -> bool:
        if not isinstance(node, (cst.BaseStatement, cst.Parameters, cst.Decorator)):
            return True
        first = self.positions[next(iter(getattr(node, "decorators", ())), node)].start.line
        return any(first <= line <= self.positions[node].end.line for line in self.lines)

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        if isinstance(original_node, cst.BaseExpression):
            return self._expression(original_node, updated_node)
        if isinstance(original_node, cst.SimpleStatementSuite):
            return self._suite(original_node, updated_node)
        if isinstance(original_node, (cst.Module, cst.IndentedBlock)):
            return self._block(original_node, updated_node)
        return updated_node

    def _take(self, statement: cst.CSTNode) -> list[ops.Op]:
        first = self.positions[statement].start
        return self.waiting.pop(((first.line, first.column),), [])

    def _expression(self, original: cst.BaseExpression, node: Any) -> Any:
        where = self.positions.get(original)
        if where is None:
            return node
        first, last = where.start, where.end
        own_brackets = isinstance(original, (cst.Tuple, cst.GeneratorExp))
        if own_brackets and original.lpar:
            first, last = self.positions[original.lpar[-1]].start, self.positions[original.rpar[0]].end
        key: _Key = ((first.line, first.column), (last.line, last.column))
        if isinstance(original, cst.GeneratorExp) and not original.lpar:  # `ast` counts the call's parentheses
            element = self.positions[original.elt].start
            key = next((item for item, found in self.waiting.items() if _yields_at(found[0].node, element)), key)
        edits = self.waiting.pop(key, [])
        for edit in sorted(edits, key=lambda edit: isinstance(edit, ops.Wrap)):
            if isinstance(edit, ops.AddArgument):
                node = with_argument(node, edit)
            elif isinstance(edit, ops.Replace):
                new = parse_expression(edit.text)
                node = new if own_brackets or new.lpar else new.with_changes(lpar=node.lpar, rpar=node.rpar)
            elif isinstance(edit, ops.Wrap):
                node = self._wrapped(node, edit)
        return node

    def _wrapped(self, node: Any, edit: ops.Wrap) -> cst.BaseExpression:
        in_call = edit.before.endswith("(") and edit.after.startswith(")")
        atom = isinstance(node, (cst.Name, cst.Attribute, cst.Call, cst.Subscript))
        if isinstance(node, cst.GeneratorExp) and edit.before.endswith("list(") and len(node.lpar) < 2:
            brackets = {"lbracket": cst.LeftSquareBracket(), "rbracket": cst.RightSquareBracket()}
            if node.lpar:
                brackets["lbracket"] = cst.LeftSquareBracket(node.lpar[0].whitespace_after)
                brackets["rbracket"] = cst.RightSquareBracket(node.rpar[0].whitespace_before)
            listed = self.module.code_for_node(cst.ListComp(node.elt, node.for_in).with_changes(**brackets))
            return parse_expression(edit.before.removesuffix("list(") + listed + edit.after[1:])
        if in_call and isinstance(node, cst.GeneratorExp) and len(node.lpar) == 1:
            if "#" not in self.module.code_for_node(node):
                node = node.with_changes(lpar=[], rpar=[])
        elif not node.lpar and (isinstance(node, cst.Tuple) or not (atom or edit.before)):
            node = node.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
        return parse_expression(edit.before + self.module.code_for_node(node) + edit.after)

    def _suite(self, original: cst.SimpleStatementSuite, node: cst.SimpleStatementSuite) -> cst.BaseSuite:
        """Edit ``if x: a; b``, which becomes an indented block."""
        line = cst.SimpleStatementLine(node.body, trailing_whitespace=node.trailing_whitespace)
        statements = self._line(original.body, line, nested=True)
        return node if statements == [line] else cst.IndentedBlock(statements)

    def _block(self, original: cst.Module | cst.IndentedBlock, node: Any) -> Any:
        nested = isinstance(original, cst.IndentedBlock)
        updated = list(node.body)
        if isinstance(node, cst.Module) and updated:  # LibCST gives the first statement's comments to the module
            header, comments = split_comments(node.header)
            edits = self.waiting.get(((self.positions[original.body[0]].start.line, 0),), [])
            if any(isinstance(edit, ops.Replace) and edit.takes_comments for edit in edits):
                node = node.with_changes(header=header)
                updated[0] = updated[0].with_changes(leading_lines=comments)
        body: list[Statement] = []
        guards: list[ops.Guard | None] = []
        gap = 0
        for old, new in zip(original.body, updated, strict=True):
            if isinstance(old, cst.SimpleStatementLine):
                statements = self._line(old.body, new, nested)
                above, below = _gaps_around(statements, nested)
            else:
                edits = self._take(old)
                statements = _statement(new, edits, nested)
                above, below = _gaps_around(statements, nested, edits)
            if statements and body:
                statements[0] = blank_lines(statements[0], max(gap, above))
            elif statements and old is not original.body[0]:  # What stood above it has gone.
                statements[0] = blank_lines(statements[0], 0, exactly=True)
            gap = below
            body += statements
            guard = None if nested else self.guarded.get(self.positions[old].start.line)
            guards += [guard if item is statements[-1] or not _is_wide(item) else None for item in statements]
        return node.with_changes(body=under_guards(body, guards) if any(guards) else body)

    def _line(self, smalls: Sequence[cst.CSTNode], line: cst.SimpleStatementLine, nested: bool) -> list[Statement]:
        edits = [self._take(small) for small in smalls]
        if not any(edits):
            return [line]
        if not any(isinstance(edit, ops.Replace) for group in edits for edit in group) and (
            len(smalls) == 1 or "__magic_" in self.module.code_for_node(smalls[0])
        ):
            return _statement(line, [edit for group in edits for edit in group], nested)
        if len(smalls) > 1 and "__magic_" in self.module.code_for_node(smalls[0]):
            raise CannotFixError("the line runs under a magic such as `%time`; take that off, and check again")
        statements: list[Statement] = []
        for index, (small, group) in enumerate(zip(line.body, edits, strict=True)):
            last = index == len(smalls) - 1
            single = cst.SimpleStatementLine(
                [small if last else small.with_changes(semicolon=cst.MaybeSentinel.DEFAULT)],
                leading_lines=() if index else line.leading_lines,
                trailing_whitespace=line.trailing_whitespace if last else cst.TrailingWhitespace(),
            )
            statements += _statement(single, group, nested)
        return statements


def _yields_at(node: ast.AST, position: Any) -> bool:
    if not isinstance(node, ast.GeneratorExp):
        return False
    line, column = document_of(node).position(*start(node.elt))
    return bool(line == position.line and column in (position.column, position.column - 1))


def _statement(node: Any, edits: list[ops.Op], nested: bool) -> list[Statement]:
    if not edits:
        return [node]
    gap = 1 if nested else 2
    before: list[Statement] = []
    after: list[Statement] = []
    for edit in edits:
        if isinstance(edit, ops.Insert):
            (after if edit.after else before).extend(parse_statements(edit.text))
        elif not isinstance(edit, ops.Replace):
            node = _definition(node, edit)
    middle: list[Statement] = [node]
    if replace := next((edit for edit in edits if isinstance(edit, ops.Replace)), None):
        middle = _replaced(node, replace)
    statements = [*before, *middle, *after]
    if before and middle:  # what is new takes the place's blank lines; comments stay with their statement
        blanks, comments = split_comments(middle[0].leading_lines)
        statements[0] = before[0].with_changes(leading_lines=[*blanks, *before[0].leading_lines])
        statements[len(before)] = middle[0].with_changes(leading_lines=comments)
    wide = list(map(_is_wide, statements))
    return [
        blank_lines(item, gap) if index and (wide[index] or wide[index - 1]) else item
        for index, item in enumerate(statements)
    ]


def _gaps_around(
    statements: Sequence[Statement], nested: bool, edits: Sequence[ops.Op] | None = None
) -> tuple[int, int]:
    """The blank lines that new definitions need above and below. ``edits`` are those of a compound statement.

    A definition that was there before keeps the spacing that its author gave it.
    """
    if not statements:
        return 0, 0
    is_first_new = is_last_new = edits is None or any(isinstance(edit, ops.Replace) for edit in edits)
    for edit in edits or ():
        is_first_new |= isinstance(edit, ops.Insert) and not edit.after
        is_last_new |= isinstance(edit, ops.Insert) and edit.after
    gap = 1 if nested else 2
    above = gap if is_first_new and _is_wide(statements[0]) else 0
    if is_last_new:
        return above, gap if _is_wide(statements[-1]) else 0
    return above, 1 if _is_wide(statements[-1]) and any(isinstance(edit, ops.Append) for edit in edits or ()) else 0


def _is_wide(statement: cst.CSTNode) -> bool:
    """Whether it stands between blank lines."""
    return isinstance(statement, (cst.FunctionDef, cst.ClassDef))


def _replaced(node: Statement, edit: ops.Replace) -> list[Statement]:
    new = parse_statements(edit.text)
    leading = split_comments(node.leading_lines)[0] if edit.takes_comments else list(node.leading_lines)
    if not new:
        return []
    if not isinstance(new[0], (cst.FunctionDef, cst.ClassDef)) and not any(line.comment for line in leading):
        leading = leading[:1]
    new[0] = new[0].with_changes(leading_lines=[*leading, *new[0].leading_lines])
    keeps_comment = not edit.takes_comments and isinstance(new[-1], cst.SimpleStatementLine)
    if keeps_comment and isinstance(node, cst.SimpleStatementLine) and node.trailing_whitespace.comment:
        new[-1] = new[-1].with_changes(trailing_whitespace=node.trailing_whitespace)
    return new


def _definition(node: Any, edit: ops.Op) -> Any:
    if isinstance(edit, ops.Rename):
        return node.with_changes(name=cst.Name(edit.name))
    if isinstance(edit, ops.Decorate):
        return node.with_changes(decorators=[*node.decorators, cst.Decorator(parse_expression(edit.text))])
    if isinstance(edit, ops.Append):
        block = node.body
        if isinstance(block, cst.SimpleStatementSuite):
            block = cst.IndentedBlock([cst.SimpleStatementLine(block.body)], header=block.trailing_whitespace)
        new = parse_statements(edit.text)
        new[0] = blank_lines(new[0], int(isinstance(new[0], cst.FunctionDef)))
        return node.with_changes(body=block.with_changes(body=[*block.body, *new]))
    if isinstance(edit, ops.AddParameter):
        return node.with_changes(params=with_parameter(node.params, edit))
    if isinstance(edit, ops.RemoveParameter):
        return node.with_changes(params=without_parameter(node.params, edit.name))
    raise TypeError(f"{type(edit).__name__} does not apply to a statement")
