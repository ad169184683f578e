"""Read how the user's fetching code uses each name, to tell a cache from notes for the main process."""

from __future__ import annotations

import ast
import linecache
import types
import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal

from ipython_pickleviz.objects import bytecode, reflect
from ipython_pickleviz.recording.reach import Reach
from ipython_pickleviz.recording.record import FetchCode

_FILLS = ("append", "appendleft", "extend", "add", "update", "insert")
_ENDLESS = {"cycle", "count", "repeat"}
_Use = Literal["reads", "sets", "collects", "stores by key", "numbers"]


def fetch_code(reach: Reach) -> FetchCode:
    names: defaultdict[_Use, set[str]] = defaultdict(set)
    may_be_endless = not _ENDLESS.isdisjoint(reach.mentions)
    for function in reach.users_functions:
        if (definition := _definition_of(function)) is None:
            names["reads"].update(*(code.co_names for code in bytecode.nested_codes(function.__code__)))
            names["sets"].update(bytecode.changed_names(function.__code__))
        else:
            may_be_endless = may_be_endless or any(map(_is_while_true, ast.walk(definition)))
            for name, use in _uses(definition):
                names[use].add(name)
    filled = names["collects"] | names["stores by key"]
    return FetchCode(
        mentions=frozenset(reach.mentions),
        writes=frozenset(names["sets"] | names["numbers"] | filled),
        collects=frozenset((filled - names["reads"]) | names["numbers"]),
        caches=frozenset((names["stores by key"] & names["reads"]) - names["numbers"]),
        counts=frozenset(names["collects"]),
        streams=frozenset(route for route, reached in reach.found.items() if _is_stream(reached.obj)),
        may_be_endless=may_be_endless,
    )


def _is_stream(obj: object) -> bool:
    return type(reflect.class_attribute(type(obj), "__iter__")) is types.FunctionType


def _is_while_true(node: ast.AST) -> bool:
    return isinstance(node, ast.While) and isinstance(node.test, ast.Constant)


def _definition_of(function: types.FunctionType) -> ast.AST | None:
    code = function.__code__
    definitions = _definitions("".join(linecache.getlines(code.co_filename)))
    return definitions.get((code.co_name, code.co_firstlineno))


@lru_cache(16)
def _definitions(source: str) -> dict[tuple[str, int], ast.AST]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            nodes = list(ast.walk(ast.parse(source)))
        except (SyntaxError, ValueError):  # The file has been edited since it was imported.
            return {}
    functions = (node for node in nodes if isinstance(node, ast.FunctionDef))
    return {(node.name, min([node.lineno, *(it.lineno for it in node.decorator_list)])): node for node in functions}


def _uses(function: ast.AST) -> Iterator[tuple[str, _Use]]:
    """A read that serves only a write, as in ``self.count = self.count + 1``, is none. Nor is taking a length."""
    not_reads = {argument for node in ast.walk(function) for argument in _measured_by(node)}
    for statement in ast.walk(function):
        for target, value in _writes(statement):
            if name := next(filter(None, map(_name_of, _spine(target))), ""):
                own_reads = [node for node in ast.walk(value) if _name_of(node) == name]
                not_reads.update(_spine(target), own_reads)
                yield name, _kind_of_write(statement, target, value, own_reads)
    for node in ast.walk(function):
        if node not in not_reads and (name := _name_of(node)):
            yield name, "reads"


def _kind_of_write(statement: ast.AST, target: ast.expr, value: ast.expr, own_reads: list[ast.AST]) -> _Use:
    if not isinstance(statement, ast.Assign):
        return "collects"
    if isinstance(target, ast.Subscript):
        # In `ids[word] = len(ids)`, each worker makes up a numbering of its own. That is no cache.
        return "numbers" if own_reads and _measured_by(value) == own_reads else "stores by key"
    is_flag = isinstance(value, ast.Constant) and value.value is True
    return "collects" if own_reads or is_flag else "sets"


def _measured_by(node: ast.AST) -> list[ast.AST]:
    """The argument, if this is a call of ``len``."""
    return list(node.args) if isinstance(node, ast.Call) and _name_of(node.func) == "len" else []


def _writes(statement: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """What a statement writes to, and the value."""
    match statement:
        case ast.Assign(targets, value):
            for target in targets:
                parts = target.elts if isinstance(target, ast.Tuple) else [target]
                yield from ((part, value) for part in parts)
        case ast.AugAssign(target, _, value):
            yield target, value
        case ast.Expr(ast.Call(ast.Attribute(target, method), arguments)) if method in _FILLS:
            yield target, ast.Tuple(arguments, ast.Load())


def _spine(target: ast.expr) -> list[ast.expr]:
    """For ``self.stats["bad"]``: that, ``self.stats`` and ``self``."""
    if isinstance(target, (ast.Subscript, ast.Attribute)):
        return [target, *_spine(target.value)]
    return [target]


def _name_of(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""
