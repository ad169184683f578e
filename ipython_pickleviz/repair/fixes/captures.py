"""Decide whether a value that a function finds around it can become an argument, with the same results."""

from __future__ import annotations

import ast

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.inference import effects
from ipython_pickleviz.repair.inference.lifetime import outlives
from ipython_pickleviz.repair.request import Request
from ipython_pickleviz.repair.syntax import classes, scopes
from ipython_pickleviz.repair.syntax.document import (
    block_of,
    document_of,
    enclosing,
    inside,
    is_guarded,
    parent,
    statement_of,
    top_statement,
)
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import Definition


def is_run_time_global(request: Request, use: ast.Name, binding: ast.AST) -> bool:
    local_to_main = document_of(use).kind == "cell" or is_guarded(binding)
    if not local_to_main or effects.is_static(request.program, use.id, use):
        return False
    readers = map(scopes.function_of, request.program.uses(use.id, use))
    if is_guarded(binding) and any(isinstance(reader, scopes.Function) for reader in readers):
        return False  # it must reach the script's other functions too, and all of them in the same way
    travels = request.needs_module or (request.is_task and _changes_after_fork(request, use))
    return travels and not effects.opens(request.program, scopes.value_of(binding))


def _changes_after_fork(request: Request, use: ast.Name) -> bool:
    """A pool's forked workers keep the globals that they started with."""
    changes = [*request.program.bindings(use.id, use), *effects.mutations(request.program, use.id, use)]
    statement = request.tracer.statement or top_statement(use)
    return any(inside(change, statement) for change in changes)


def changes_meanwhile(request: Request, use: ast.Name, node: ast.AST) -> bool:
    """Whether the variable is assigned again while the function is still in use."""
    program, tracer = request.program, request.tracer
    if request.is_task and tracer.call and inside(node, tracer.call):  # it is sent as soon as it is made
        return False
    own = (item for item in program.bindings(use.id, use) if scopes.function_of(item) is scopes.function_of(node))
    later = (item for item in own if program.order(item) > program.order(node) and not inside(item, statement_of(node)))
    crossing = tracer.statement if tracer.main in program.namespace(document_of(node)) else None
    if crossing is None or scopes.function_of(node):
        return any(outlives(program, node, item) for item in later)
    # That it has come as far as the crossing shows that it lived through all before.
    return any(
        outlives(program, node, item) if inside(item, crossing) else program.order(item) < program.order(crossing)
        for item in later
    )


def check_snapshot(request: Request, change: Change, use: ast.Name, node: ast.AST) -> None:
    """A closure sees a variable's latest value; an argument keeps the one that it had."""
    program = request.program
    bindings = [item for item in program.bindings(use.id, use) if scopes.function_of(item) is scopes.function_of(node)]
    looped = [item for item in bindings if isinstance(parent(item), ast.comprehension) or _in_same_loop(item, node)]
    earlier = [item for item in bindings if program.bound_at(item) <= program.order(node)]
    if bindings and not earlier and not looped:
        raise CannotFixError(f"`{use.id}` gets its value only after the function is made")
    if changes_meanwhile(request, use, node):
        raise CannotFixError(f"`{use.id}` changes after the function is made, which workers would not see")
    if looped or len(earlier) < len(bindings):
        change.notes.append(f"The function keeps the value that `{use.id}` has when it is made.")


def is_settled(request: Request, owner: ast.ClassDef, attribute: str, at: ast.AST) -> bool:
    """Whether an attribute is plain data that has its final value by the time this node runs."""
    program = request.program
    lineage = program.lineage(owner)
    own = classes.stores(lineage, attribute)
    if classes.method(lineage, attribute) or not (own or classes.class_variable(lineage, attribute)):
        return False
    nodes = program.nodes(ast.Attribute)
    if any(
        node.attr == attribute and isinstance(node.ctx, ast.Store) and not classes.is_self(node.value) for node in nodes
    ):
        return False
    for store in own:
        if scopes.function_of(store) is scopes.function_of(at):
            if program.bound_at(store) > program.order(at):
                return False
        elif not classes.in_constructor(store):
            return False
    return True


def _in_same_loop(binding: ast.AST, node: ast.AST) -> bool:
    loop = enclosing(node, ast.For, ast.While)
    return loop is not None and inside(binding, loop)


def settles_at(program: Program, node: Definition) -> ast.stmt | None:
    """Return the statement below a local function that gives its last variable a value, if it is unused until then."""
    block = block_of(node)
    bindings = [
        item
        for use in scopes.free_names(node)
        if scopes.owner_of(use.id, use)
        for item in program.bindings(use.id, use)
    ]
    later = [item for item in bindings if program.order(item) > program.order(node) and not inside(item, node)]
    holders = [next((item for item in block if inside(binding, item)), None) for binding in later]
    if isinstance(node, ast.ClassDef) or not later or None in holders or enclosing(node, ast.For, ast.While):
        return None
    last = max(filter(None, holders), key=program.order)
    uses = (use for use in program.uses(node.name, node) if not inside(use, node))
    return None if any(program.order(use) < program.bound_at(last) for use in uses) else last


def reads_names(program: Program) -> bool:
    """Whether the source reads the ``__name__`` of something that may be a function."""
    reads = (
        node.value
        for node in program.nodes(ast.Attribute)
        if node.attr == "__name__" and isinstance(node.ctx, ast.Load)
    )
    return any(scopes.callee(node) != "type" and scopes.last_word(node) not in ("__class__", "cls") for node in reads)
