"""Read from the code of a stream whether it shuffles, and where its items still come in one order for all workers."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from typing import NamedTuple

from ipython_pickleviz.repair.inference import effects
from ipython_pickleviz.repair.inference.flow import Flow, argument_for
from ipython_pickleviz.repair.syntax import classes
from ipython_pickleviz.repair.syntax.document import enclosing, end, find, inside, parent, start
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import (
    Function,
    callee,
    function_of,
    is_generator,
    keyword,
    locals_of,
    names_in,
    value_of,
)

_ORDERS = re.compile(r"shuffle|sample|choices?|permutation|randperm|randrange|randint|integers")


class Source(NamedTuple):
    """What a stream reads before it shuffles. Each of its elements makes its items without regard to the others."""

    uses: list[ast.expr]
    shuffled_at: ast.stmt | None = None
    """For a list that is shuffled whole, the statement that does so. Otherwise a shuffle buffer reads it."""


def calls_of(program: Program, functions: Sequence[Function]) -> list[ast.Call]:
    """Return the calls in these functions, and in the user's functions that they call."""
    direct = [call for function in functions for call in find(function, ast.Call)]
    return list(dict.fromkeys(inner for call in direct for inner in (call, *effects.calls_in(program, call))))


def may_differ(program: Program, family: Sequence[ast.ClassDef]) -> bool:
    """Whether some object of these classes may give each worker another order, as with ``shuffle=True``."""
    held = [node for owner in family for node in classes.own_attributes(owner)]
    calls = calls_of(program, _methods([*family, *_classes_of(program, held)]))
    ordering = [call for call in calls if _ORDERS.fullmatch(callee(call))]
    if any(program.dotted(call.func) and not keyword(call, "generator") for call in ordering):
        return True  # torch seeds the global generators differently in each worker
    unseeded = (call for call in calls if callee(call) in ("Random", "RandomState", "default_rng") and not call.args)
    return bool(ordering) and (
        any(unseeded) or any(callee(call) in ("get_worker_info", "initial_seed") for call in calls)
    )


def source_of(program: Program, function: Function) -> Source | None:
    """Return the source of an ``__iter__`` that plainly shuffles; ``None`` for any other."""
    source = _shuffled_list(program, function) or _buffered(program, function) or _handed_to_buffer(program, function)
    if source is None:
        return None
    first = source.shuffled_at or source.uses[0]
    before = [call for call in find(function, ast.Call) if end(call) <= start(first)]
    if any(effects.is_random(program, node) for node in [*before, source.uses[0]]):
        return None
    return source if _has_one_order(program, source.uses[0]) else None


def _shuffled_list(program: Program, function: Function) -> Source | None:
    """``shuffle(rows)``, and then one pass over ``rows``."""
    shuffles = [call for call in find(function, ast.Call) if callee(call) == "shuffle" and call.args]
    if not shuffles:
        return None
    rows = shuffles[0].args[0]
    if not (isinstance(rows, ast.Name) or rows in classes.own_attributes(function)):
        return None
    statement = next(item for item in function.body if inside(rows, item))
    alike = (node for node in find(function, ast.expr) if ast.unparse(node) == ast.unparse(rows))
    uses = [node for node in alike if start(node) >= start(statement)]
    if len(uses) != 2 or enclosing(rows, ast.For, ast.While):
        return None
    if isinstance(rows, ast.Name) and rows.id not in locals_of(function):
        return None
    reader = parent(uses[1])
    if isinstance(reader, ast.For):
        is_plain = _is_plain_loop(program, function, reader)
    else:
        is_plain = _given(function) == [reader if callee(reader) == "iter" else uses[1]]
        is_plain &= not isinstance(reader, ast.Yield) and not enclosing(uses[1], ast.For, ast.While)
    return Source(uses, statement) if is_plain else None


def _buffered(program: Program, function: Function) -> Source | None:
    """One loop that passes its items through a shuffle buffer, or shuffles those of each turn."""
    loop = next(iter(find(function, ast.For)), None)
    if loop is None or not any(_ORDERS.fullmatch(callee(call)) for call in find(loop, ast.Call)):
        return None
    return Source([loop.iter]) if _is_plain_loop(program, function, loop) else None


def _handed_to_buffer(program: Program, function: Function) -> Source | None:
    """``return shuffled(source)`` or ``yield from shuffled(source)``, where that function is a shuffle buffer."""
    given = _given(function)
    call = given[0] if len(given) == 1 else None
    if not isinstance(call, ast.Call) or isinstance(parent(call), ast.Yield) or enclosing(call, ast.For, ast.While):
        return None
    called = program.called(call)
    inner = _buffered(program, called) if called and is_generator(called) else None
    if called is None or inner is None or not isinstance(read := inner.uses[0], ast.Name):
        return None
    source = argument_for(call, called, read.id) if program.uses(read.id, read) == [read] else None
    return Source([source]) if source is not None and inside(source, call) else None


def _buffers(function: Function, loop: ast.For) -> set[str]:
    """Return the lists that take items one by one in the loop, give them up one by one, and are emptied after it."""
    found = set()
    for name, bindings in locals_of(function).items():
        uses = [node for node in find(function, ast.Name) if node.id == name and node not in bindings]
        is_list = all(ast.unparse(value_of(node) or node) in ("[]", "list()") for node in bindings)
        if is_list and all(map(_moves_single_items, uses)) and any(start(use) > end(loop) for use in uses):
            found.add(name)
    return found


def _moves_single_items(use: ast.Name) -> bool:
    above = parent(use)
    if isinstance(above, ast.Attribute):
        return above.attr in ("append", "pop", "clear")
    if isinstance(above, ast.Subscript):
        return not isinstance(above.slice, ast.Slice)
    return isinstance(above, (ast.YieldFrom, ast.For, ast.While, ast.If)) or callee(above) in ("len", "shuffle")


def _is_plain_loop(program: Program, function: Function, loop: ast.For) -> bool:
    """Whether the loop makes all the items, and carries nothing but a shuffle buffer from one turn to the next."""
    body = [node for statement in loop.body for node in find(statement, ast.AST)]
    names = [node for node in body if isinstance(node, ast.Name)]
    buffers = _buffers(function, loop)
    if enclosing(loop, ast.For, ast.While, ast.If) or names_in(loop.target).isdisjoint(node.id for node in names):
        return False
    if any(isinstance(node, ast.Return) for node in body):
        return False
    if any(isinstance(node, ast.Break) and enclosing(node, ast.For, ast.While) is loop for node in body):
        return False
    outside = [value for value in _given(function) if not inside(value, loop)]
    if outside == _given(function) or not all(_empties(value, buffers) for value in outside):
        return False
    called = {program.called(call) for call in effects.calls_in(program, loop)}
    code = [loop, *(item for item in called if item and item.name not in classes.CONSTRUCTORS)]
    if any(_changes_state(node) for item in code for node in classes.own_attributes(item)):
        return False
    earlier = {name for name, nodes in locals_of(function).items() if start(nodes[0]) < start(loop)} - buffers
    return not any(_changes_state(node) for node in names if node.id in earlier and not classes.is_self(node))


def _given(function: Function) -> list[ast.expr]:
    """Return what a function returns, yields or yields from."""
    exits: list[ast.Return | ast.Yield | ast.YieldFrom] = find(function, ast.Return, ast.Yield, ast.YieldFrom)
    return [node.value for node in exits if node.value and function_of(node) is function]


def _empties(value: ast.expr, buffers: set[str]) -> bool:
    """Whether what is yielded comes out of a buffer."""
    loop = enclosing(value, ast.For)
    return not buffers.isdisjoint(names_in(loop.iter if loop else value))


def _changes_state(use: ast.Name | ast.Attribute) -> bool:
    above = parent(use)
    method = above.attr if isinstance(above, ast.Attribute) else ""
    if _ORDERS.fullmatch(method):
        return False
    advances = callee(above) in ("next", "islice") or method.startswith(("read", "fetch"))
    return advances or isinstance(use.ctx, ast.Store) or effects.changes(use)


def _has_one_order(program: Program, source: ast.expr) -> bool:
    """Whether nothing that the source is made of shuffles by itself, or has the order of a set."""
    parts = find(source, ast.expr)
    for _ in range(3):  # as from `rows` to `list(self.rows)`, and on to what the constructor was given
        parts = [part for node in Flow(program).follow(parts) for part in find(node, ast.expr)]
    for node in parts:
        is_set = isinstance(node, (ast.Set, ast.SetComp)) or callee(node) in ("set", "frozenset")
        if is_set and callee(parent(node)) != "sorted":
            return False
        if isinstance(node, ast.Call) and "shuffle" in f"{callee(node)} {[item.arg for item in node.keywords]}":
            return False
    code = (statement for item in _methods(_classes_of(program, parts)) for statement in item.body)
    return not any(effects.is_random(program, statement) for statement in code)


def _classes_of(program: Program, values: Sequence[ast.expr]) -> list[ast.ClassDef]:
    """Return the user's iterable classes of which these may be instances."""
    made = (program.resolve(node.func) for node in Flow(program).follow(values) if isinstance(node, ast.Call))
    lineages = (program.lineage(owner) for owner in made if isinstance(owner, ast.ClassDef))
    return [owner for lineage in lineages if classes.method(lineage, "__iter__") for owner in lineage]


def _methods(owners: Sequence[ast.ClassDef]) -> list[Function]:
    """Without the constructors, which run before the workers get their copies."""
    return [item for owner in owners for item in classes.methods(owner) if item.name not in classes.CONSTRUCTORS]
