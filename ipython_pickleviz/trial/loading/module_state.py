"""Globals of the user's modules that have changed in this process, and that a fresh worker sees as in the file.

One counts only if code that crosses reads it and never assigns it, the file gives it a literal value, and a fresh
interpreter really ends up with that value.
"""

from __future__ import annotations

import ast
import sys
import tokenize
import types
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from ipython_pickleviz.objects import bytecode, origins, reflect
from ipython_pickleviz.objects.links import Link, leading, links
from ipython_pickleviz.trial.job import Visit
from ipython_pickleviz.trial.loading.fresh_main import digest

_FUNCTIONS = 300
_OWN = ("notebook", "user")


class Change(NamedTuple):
    module: str
    name: str
    original: str
    """The digest of the value in the file."""
    start: object
    """The class or function that crosses."""
    way: tuple[Link, ...]


def changes(visit: Visit) -> list[Change]:
    reached = list(_functions(visit))
    assigned = {name for _, _, function in reached for name in bytecode.assigned_names(function.__code__)}
    in_file = cache(literals)
    found: dict[tuple[str, str], Change] = {}
    given = visit.provided | ((visit.job.worker and visit.job.worker.main) or frozenset())
    for start, way, function in reached:
        for module, name, onward in reads(start, way, function):
            if origins.module_origin(module) != "user" or name.rpartition(".")[2] in assigned:
                continue
            original, now = in_file(module).get(name), digest(onward[-1].target)
            if original and now and original != now and f"{module}.{name}" not in given:
                found.setdefault((module, name), Change(module, name, original, start, onward))
    return list(found.values())


def _functions(visit: Visit) -> Iterator[tuple[object, tuple[Link, ...], types.FunctionType]]:
    """The user's functions that cross, those of crossing classes, and those that they call by name."""
    by_value = visit.instances("function", "type") if visit.provided else ()
    crossing = [*(obj for obj, _, _ in visit.named), *by_value]
    pending: list[tuple[object, tuple[Link, ...], Any]] = [(obj, (), obj) for obj in crossing]
    seen: set[int] = set()
    while pending and len(seen) < _FUNCTIONS:
        start, way, obj = pending.pop(0)
        is_code = reflect.is_a(obj, type, types.FunctionType)
        if not is_code or id(obj) in seen or origins.definition_of(obj).origin not in _OWN:
            continue
        seen.add(id(obj))
        if type(obj) is types.FunctionType:
            yield start, way, obj
        # `__init__` has run here, with the values as they are now.
        pending += [
            (start, (*way, link), link.target) for link in links(obj, leading(0)) if link.step.key != "__init__"
        ]


def reads(
    start: object, way: tuple[Link, ...], function: types.FunctionType
) -> Iterator[tuple[str, str, tuple[Link, ...]]]:
    attributes = bytecode.global_attributes(function.__code__)
    for link in links(function, leading(0)):
        if link.step.kind != "global":
            continue
        yield reflect.text(function.__globals__.get("__name__")), str(link.step.key), (*way, link)
        if reflect.is_a(link.target, types.ModuleType, type):
            yield from _members(
                link.target, {name for owner, name in attributes if owner == link.step.key}, (*way, link)
            )
    if reflect.is_a(start, type):
        yield from _members(start, set(function.__code__.co_names), ())


def _members(holder: Any, names: set[str], way: tuple[Link, ...]) -> Iterator[tuple[str, str, tuple[Link, ...]]]:
    definition = origins.definition_of(holder)
    prefix = f"{definition.qualname}." if reflect.is_a(holder, type) else ""
    for link in links(holder, leading(0)) if names and definition.origin == "user" else ():
        if link.step.key in names:
            yield definition.module, f"{prefix}{link.step.key}", (*way, link)


def literals(module: str, *, empty: bool = False) -> dict[str, str]:
    """The digest of each literal that a module or one of its classes assigns. An ``empty`` container may be a cache."""
    found: dict[str, str] = {}

    def read(body: list[ast.stmt], prefix: str) -> None:
        for node in body:
            if isinstance(node, ast.ClassDef):
                read(node.body, f"{prefix}{node.name}.")
            elif isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value is not None:
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    bind(target, node.value, prefix)

    def bind(target: ast.expr, source: ast.expr, prefix: str) -> None:
        with suppress(ValueError, TypeError):
            if isinstance(target, ast.Tuple) and isinstance(source, ast.Tuple):
                for inner, part in zip(target.elts, source.elts, strict=True):
                    bind(inner, part, prefix)
            elif isinstance(target, ast.Name) and (
                (value := ast.literal_eval(source)) or empty or reflect.is_scalar(value)
            ):
                found[prefix + target.id] = digest(value)

    if module in sys.modules:
        with suppress(OSError, SyntaxError, ValueError), tokenize.open(origins.module_file(module)) as file:
            read(ast.parse(file.read()).body, "")
    return found
