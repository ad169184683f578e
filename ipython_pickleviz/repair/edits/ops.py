"""The edits that a fixer may ask for. Each names a node of the source as it was checked."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from ipython_pickleviz.repair.syntax.scopes import Function


@dataclass(frozen=True)
class Replace:
    """Put other text in place of an expression or a statement. Empty text removes a statement."""

    node: ast.expr | ast.stmt
    text: str
    takes_comments: bool = False
    """True if the statement has moved, together with its comments."""


@dataclass(frozen=True)
class Wrap:
    """Put text on either side of an expression, which other edits may still change."""

    node: ast.expr
    before: str
    after: str


@dataclass(frozen=True)
class Insert:
    """Add statements before a statement, or after it."""

    node: ast.stmt
    text: str
    after: bool = False
    runs: bool = True
    """False if Apply must not run it, because that would make an object anew."""


@dataclass(frozen=True)
class Append:
    """Add statements at the end of a class or a function."""

    node: ast.ClassDef | Function
    text: str


@dataclass(frozen=True)
class Decorate:
    """Add a decorator, nearest to the function."""

    node: Function
    text: str


@dataclass(frozen=True)
class AddArgument:
    """Add a keyword argument to a call."""

    node: ast.Call
    name: str
    value: str


@dataclass(frozen=True)
class AddParameter:
    """Add a keyword-only parameter or, with ``leading``, a first one."""

    node: Function
    name: str
    default: str = ""
    leading: bool = False


@dataclass(frozen=True)
class RemoveParameter:
    """Take a named parameter away."""

    node: Function
    name: str


@dataclass(frozen=True)
class Rename:
    """Give a class or a function another name."""

    node: ast.ClassDef | Function
    name: str


@dataclass(frozen=True)
class Import:
    """Add an import statement to a cell or a file."""

    node: ast.Module
    text: str


@dataclass(frozen=True)
class Guard:
    """Put a script's top-level statement under a main guard, which it shares with its neighbours."""

    node: ast.stmt
    at_end: bool
    """True to move it below the script's definitions, into one guard with all others that move."""


Op = (
    Guard | Replace | Wrap | Insert | Append | Decorate | AddArgument | AddParameter | RemoveParameter | Rename | Import
)


def prepend(function: Function, text: str) -> Insert:
    """Return the edit that adds statements at the start of a function, below its docstring."""
    return Insert(function.body[0], text, after=ast.get_docstring(function) is not None)
