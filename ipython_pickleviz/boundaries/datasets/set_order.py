"""Read from the user's source which names are given the members of a set, in the set's own order."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress

_KEEP_ORDER = ("list", "tuple", "enumerate", "dict", "zip", "map", "filter", "fromkeys", "items", "keys", "copy")
_MAKE_SETS = ("set", "frozenset", "union", "intersection", "difference", "symmetric_difference")


def names_in_set_order(sources: Iterable[str]) -> set[str]:
    """Return the variables, attributes, keywords and keys that get their order from a set, in whatever scope."""
    given: list[tuple[str, ast.expr]] = []
    for source in sources:
        with suppress(SyntaxError, ValueError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            given += [pair for node in ast.walk(ast.parse(source)) for pair in _given(node)]
    names: set[str] = set()
    while more := {name for name, value in given if name and name not in names and _is_from_set(value, names)}:
        names |= more
    return names


def _given(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """Yield each name that a node gives a value to. A function's name stands for what it returns."""
    if isinstance(node, ast.Assign):
        yield from ((_name(target), node.value) for target in node.targets)
    elif isinstance(node, (ast.AnnAssign, ast.AugAssign)) and node.value:
        yield _name(node.target), node.value
    elif isinstance(node, ast.keyword) and node.arg:
        yield node.arg, node.value
    elif isinstance(node, ast.Dict):
        yield from ((_name(key), value) for key, value in zip(node.keys, node.values, strict=True) if key)
    elif isinstance(node, ast.FunctionDef):
        yield from ((node.name, part.value) for part in ast.walk(node) if isinstance(part, ast.Return) and part.value)


def _name(node: ast.expr) -> str:
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        return node.attr
    if isinstance(node, ast.Subscript):
        return _name(node.slice)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _is_from_set(value: ast.expr, names: set[str]) -> bool:
    parts: list[ast.expr] = []
    if isinstance(value, (ast.Set, ast.SetComp)):
        return True
    if isinstance(value, ast.Call):
        called = _name(value.func)
        if called in _MAKE_SETS or called in names:
            return True
        if called in _KEEP_ORDER:
            parts = [*value.args, value.func.value] if isinstance(value.func, ast.Attribute) else value.args
    elif isinstance(value, (ast.ListComp, ast.DictComp, ast.GeneratorExp)):
        parts = [loop.iter for loop in value.generators]
    elif isinstance(value, ast.BinOp):
        parts = [value.left, value.right]
    elif isinstance(value, (ast.List, ast.Tuple)):
        parts = [item.value for item in value.elts if isinstance(item, ast.Starred)]
    elif not isinstance(value, ast.Constant):
        return _name(value) in names
    return any(_is_from_set(part, names) for part in parts)
