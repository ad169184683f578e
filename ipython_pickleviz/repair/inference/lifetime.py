"""Tell whether an object is still in use when a variable changes, so that a copy of the old value would be wrong."""

from __future__ import annotations

import ast

from ipython_pickleviz.repair.syntax.document import ancestors, document_of, inside, parent, statement_of
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import Definition, callee, function_of, root_name

_CONSUMES = ("list", "tuple", "sorted", "next", "len", "sum", "min", "max", "float", "int", "str", "print")
_ADDS = ("append", "add", "extend", "insert", "update", "setdefault")


def outlives(program: Program, made: ast.AST, change: ast.AST) -> bool:
    """Whether a variable that holds what ``made`` gives is read once ``change``, a later node, has run."""
    scope = function_of(made)
    holders = {made.name} if isinstance(made, Definition) else set()
    loops = [node for node in ancestors(change) if isinstance(node, (ast.For, ast.While)) and not inside(made, node)]
    documents = [document_of(made)] if scope else program.namespace(document_of(made))
    nodes = (node for document in documents for node in document.nodes if isinstance(node, (ast.stmt, ast.Name)))
    later = [node for node in nodes if inside(node, scope or node) and program.bound_at(node) >= program.order(made)]
    for node in sorted(later, key=lambda node: (program.bound_at(node), isinstance(node, ast.stmt))):
        if isinstance(node, ast.Name):
            deferred = function_of(node) is not scope or any(inside(node, loop) for loop in loops)
            is_read = node.id in holders and isinstance(node.ctx, ast.Load) and not inside(node, made)
            if is_read and (deferred or program.order(node) > program.order(change)):
                return True
        elif function_of(node) is scope and _escapes(program, node, made, holders):
            return True
    return False


def _escapes(program: Program, statement: ast.stmt, made: ast.AST, holders: set[str]) -> bool:
    """Bring ``holders`` up to date. Returns whether the statement hands the object to the function's caller."""
    targets: list[ast.expr] = []
    values: list[ast.expr] = []
    if isinstance(statement, ast.Assign):
        targets, values = statement.targets, [statement.value]
    elif isinstance(statement, ast.AnnAssign) and statement.value:
        targets, values = [statement.target], [statement.value]
    elif isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call) and callee(call) in _ADDS:
        targets, values = [call.func], call.args
    carries = any(_carries(value, made, holders) for value in values)
    for target in (part for whole in targets for part in getattr(whole, "elts", [whole])):
        name = root_name(target)
        if name is not None and carries:
            if name is not target and isinstance(program.binding(name.id, name), ast.arg):
                return True
            holders.add(name.id)
        elif name is not None and name is target and parent(statement) is parent(statement_of(made)):
            holders.discard(name.id)
    return False


def _carries(value: ast.AST, made: ast.AST, holders: set[str]) -> bool:
    """Whether an expression may hold the object, as opposed to something that was computed with it."""
    if value is made:
        return True
    if isinstance(value, ast.Name):
        return value.id in holders
    if callee(value) in _CONSUMES:
        return False
    parts = (part for part in ast.iter_child_nodes(value) if not isinstance(part, ast.comprehension))
    return any(_carries(part, made, holders) for part in parts)
