"""One cell or file, parsed. Every node knows its parent and its document."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Literal, TypeVar, cast

from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.syntax.magics import Masked, mask, parse

Kind = Literal["cell", "file", "script"]
Position = tuple[int, int]
N = TypeVar("N", bound=ast.AST)

NEWLINE = re.compile(r"\r\n|\r|\n")
"""What ends a line of Python. ``str.splitlines`` also splits at a form feed, and more."""
_SHARED_NODES = (ast.expr_context, ast.operator, ast.unaryop, ast.cmpop, ast.boolop)


class Document:
    """``key`` is a cell's id or a file's absolute path. ``text`` is pure Python, with plain newlines."""

    def __init__(self, key: str, kind: Kind, source: str) -> None:
        self.key, self.kind, self.source = key, kind, source
        self._crlf = "\r\n" in source and source.count("\r\n") == source.count("\n")
        plain = source.replace("\r\n", "\n") if self._crlf else source
        masked = mask(plain) if kind == "cell" else Masked(plain)
        self.is_python = masked is not None
        self._masked = masked or Masked("", plain)
        self.text = self._masked.text
        self.hidden = self._masked.hidden
        self.lines = NEWLINE.split(self.text)
        self.tree = parse(self.text)
        self.nodes: list[ast.AST] = [self.tree]
        vars(self.tree).update(_parent=None, _document=self)
        for node in self.nodes:
            children = [child for child in ast.iter_child_nodes(node) if not isinstance(child, _SHARED_NODES)]
            for child in children:
                vars(child).update(_parent=node, _document=self)
            vars(node)["_children"] = children
            self.nodes += children

    @cached_property
    def names(self) -> Mapping[str, list[ast.Name]]:
        """The places at which each name stands."""
        table: dict[str, list[ast.Name]] = {}
        for node in self.nodes:
            if isinstance(node, ast.Name):
                table.setdefault(node.id, []).append(node)
        return table

    @property
    def magic_lines(self) -> int:
        """How many lines of cell magics stand above its first line of Python."""
        return self._masked.header.count("\n")

    @property
    def body(self) -> str:
        """Its source, less the lines of the cell magics that wrap it."""
        return self._masked.restore(self.text).removeprefix(self._masked.header) if self.is_python else self.source

    def edited(self, text: str) -> Document:
        """Return this document with other Python in it."""
        source = self._masked.restore(text)
        return Document(self.key, self.kind, source.replace("\n", "\r\n") if self._crlf else source)

    def position(self, line: int, offset: int) -> Position:
        """Turn a UTF-8 offset, as `ast` gives it, into a count of characters."""
        return line, len(self.lines[line - 1].encode()[:offset].decode(errors="ignore"))


def document_of(node: ast.AST) -> Document:
    """Return the cell or file that holds ``node``."""
    return cast("Document", vars(node)["_document"])


def parent(node: ast.AST) -> ast.AST | None:
    """Return the node directly above."""
    return cast("ast.AST | None", vars(node).get("_parent"))


def ancestors(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes above, nearest first."""
    while (above := parent(node)) is not None:
        yield above
        node = above


def enclosing(node: ast.AST, *kinds: type[N]) -> N | None:
    """Return the nearest node above that is of one of these kinds."""
    return next((above for above in ancestors(node) if isinstance(above, kinds)), None)


def inside(node: ast.AST, outer: ast.AST) -> bool:
    """Whether ``node`` is ``outer`` or lies within it."""
    return node is outer or any(above is outer for above in ancestors(node))


def _walk(root: ast.AST) -> Iterable[ast.AST]:
    """Like ``ast.walk``. Within a document it is quicker, and leaves out operators and contexts."""
    if "_children" not in vars(root):
        return ast.walk(root)
    nodes = [root]
    for node in nodes:
        nodes += vars(node)["_children"]
    return nodes


def find(root: ast.AST, *kinds: type[N]) -> list[N]:
    """Return the nodes of these kinds in ``root``, in the order of the source."""
    known: dict[object, list[N]] = vars(root).setdefault("_found", {})  # a tree is never changed once it is parsed
    if kinds not in known:
        known[kinds] = sorted((node for node in _walk(root) if isinstance(node, kinds)), key=start)
    return list(known[kinds])


def start(node: ast.AST) -> Position:
    """Return the line and UTF-8 offset at which a node starts."""
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)


def end(node: ast.AST) -> Position:
    """Return the line and UTF-8 offset at which a node ends."""
    return getattr(node, "end_lineno", 0), getattr(node, "end_col_offset", 0)


def first_line(node: ast.AST) -> int:
    """Return a node's first line, counting its decorators."""
    return min(start(part)[0] for part in [node, *getattr(node, "decorator_list", ())])


def statement_of(node: ast.AST) -> ast.stmt:
    """Return the innermost statement that is or holds ``node``."""
    return next(item for item in (node, *ancestors(node)) if isinstance(item, ast.stmt))


def statements_differ(nodes: Iterable[ast.AST]) -> bool:
    """Whether the statements that hold these nodes are not all alike, as those of a cell that ran twice are."""
    return len({ast.dump(statement_of(node)) for node in nodes}) > 1


def outermost(node: ast.AST) -> ast.stmt:
    """Return the statement of the module that is or holds ``node``."""
    return [item for item in (node, *ancestors(node)) if isinstance(item, ast.stmt)][-1]


def block_of(statement: ast.stmt) -> list[ast.stmt]:
    """Return the list of statements in which one stands."""
    blocks = (getattr(parent(statement), name, ()) for name in ("body", "orelse", "finalbody"))
    return next(block for block in blocks if isinstance(block, list) and statement in block)


def is_guard(node: ast.AST | None) -> bool:
    """Whether it is the statement ``if __name__ == "__main__":`` of a module."""
    if not isinstance(node, ast.If) or not isinstance(parent(node), ast.Module):
        return False
    return ast.unparse(node.test) in ("__name__ == '__main__'", "'__main__' == __name__")


def is_guarded(node: ast.AST) -> bool:
    """Whether it stands under the ``__main__`` guard."""
    return any(is_guard(above) for above in ancestors(node))


def top_statement(node: ast.AST) -> ast.stmt:
    """Like `outermost`, but look through the ``__main__`` guard."""
    statements = [item for item in (node, *ancestors(node)) if isinstance(item, ast.stmt)]
    return statements[-2] if len(statements) > 1 and is_guard(statements[-1]) else statements[-1]


def segment(node: ast.AST, swaps: Mapping[ast.AST, str] | None = None) -> str:
    """Return a node's source, out of its block's indentation, and with other text for the nodes in ``swaps``."""
    document = document_of(node)
    margin = re.split(r"[^ \t]", document.lines[start(statement_of(node))[0] - 1])[0]
    literal = {line for text in _texts(node) for line in range(start(text)[0] + 1, end(text)[0] + 1)}

    def between(first: Position, last: Position) -> str:
        pieces = []
        for number in range(first[0], last[0] + 1):
            line = document.lines[number - 1]
            line = line[: last[1]] if number == last[0] else line
            if number == first[0]:
                pieces.append(line[first[1] :])
            else:
                pieces.append(line if number in literal else line.removeprefix(margin))
        return "\n".join(pieces)

    decorated = first_line(node) < start(node)[0]
    at = (first_line(node), len(margin)) if decorated else document.position(*start(node))
    parts = []
    for old in sorted((old for old in swaps or () if inside(old, node)), key=lambda old: (start(old), -end(old)[1])):
        first, last = document.position(*start(old)), document.position(*end(old))
        if isinstance(old, ast.Name) and between(first, last) != old.id:
            raise CannotFixError(f"`{old.id}` is used in a string that cannot be edited")
        if first >= at and swaps:
            parts += [between(at, first), swaps[old]]
            at = last
    return "".join([*parts, between(at, document.position(*end(node)))])


def expression(node: ast.expr, swaps: Mapping[ast.AST, str] | None = None) -> str:
    """Like `segment`, with parentheses where the expression cannot stand alone."""
    text = segment(node, swaps)
    try:
        parse(f"_ = {text}")
    except SyntaxError:
        return f"({text})"
    return text


def with_comments(statement: ast.stmt) -> str:
    """Like `segment`, with the comments directly above the statement and at its end."""
    document = document_of(statement)
    block = block_of(statement)
    index = block.index(statement)
    floor = end(block[index - 1])[0] if index else start(parent(statement) or statement)[0]
    above: list[str] = []
    for line in reversed(document.lines[floor : first_line(statement) - 1]):
        if not line.lstrip().startswith("#"):
            break
        above.insert(0, line.lstrip() + "\n")
    number, column = document.position(*end(statement))
    rest = document.lines[number - 1][column:]
    return "".join(above) + segment(statement) + (rest if rest.lstrip().startswith("#") else "")


def indent(text: str, levels: int = 1) -> str:
    """Indent statements by four spaces a level, leaving the insides of their strings alone."""
    literal = {line for item in _texts(parse(text)) for line in range(start(item)[0], end(item)[0])}
    margin = "    " * levels
    return "\n".join(
        margin + line if line and number not in literal else line for number, line in enumerate(text.split("\n"))
    )


def _texts(root: ast.AST) -> Iterator[ast.expr]:
    """Yield the string literals whose white space matters, which that of a docstring does not."""
    prose = {id(node.value) for node in ast.walk(root) if isinstance(node, ast.Expr)}
    for node in ast.walk(root):
        is_text = isinstance(node, ast.Constant) and isinstance(node.value, (str, bytes))
        if isinstance(node, ast.expr) and (is_text or isinstance(node, ast.JoinedStr)) and id(node) not in prose:
            yield node
