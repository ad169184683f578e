"""Which of a script's functions and classes a worker may run, and when the variables that they read are set."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from ipython_pickleviz.repair.inference.effects import calls_in
from ipython_pickleviz.repair.syntax import classes
from ipython_pickleviz.repair.syntax.document import Document, ancestors, document_of, find, inside, is_guard, parent
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import DEFINITIONS, Definition, callee, function_of, global_names, home

_CALLED_IN_WORKERS = ("__getitem__", "__getitems__", "__iter__", "__call__", "run")


def run_by_workers(program: Program, script: Document, known: Iterable[Definition] = ()) -> list[Definition]:
    """Return the datasets and transforms, the functions that are passed on as values, and all that those use."""
    own = [node for node in find(script.tree, *DEFINITIONS) if home(node) is script.tree]
    found = [node for node in own if _may_be_sent(program, node)]
    found += [node for node in dict.fromkeys(known) if node in own and node not in found]
    for definition in found:
        # What is sent was constructed in the parent. What a worker's code names may be constructed in the worker.
        used = (program.resolve(use) for use in global_names(definition) if not classes.in_constructor(use))
        found += [node for node in dict.fromkeys(used) if node in own and node not in found]
    return found


def _may_be_sent(program: Program, definition: Definition) -> bool:
    if isinstance(definition, ast.ClassDef):
        return classes.method(program.lineage(definition), *_CALLED_IN_WORKERS) is not None
    return not all(map(is_called, program.uses(definition.name, definition)))


def is_called(use: ast.expr) -> bool:
    """Whether a name is called where it stands, as opposed to passed on."""
    above = parent(use)
    return isinstance(above, ast.Call) and above.func is use


def _is_set(program: Program, name: str, at: ast.AST) -> bool:
    """Whether a global exists at this node in every run, and not only with some of the script's options."""
    bindings = program.bindings(name, document_of(at).tree)
    return len(bindings) != 1 or all(inside(at, branch) for branch in _branches(bindings[0]))


def is_final(program: Program, name: str, at: ast.AST, *, ignore_hooks: bool = False) -> bool:
    """Whether a global, or a dotted member, has at this node the value that it will have as the workers start.

    With ``ignore_hooks``, it does not count that other workers set it as they start.
    """
    stores = program.bindings(name, document_of(at).tree)
    if "." in name:
        alike = (node for node in program.nodes(ast.Attribute) if node.attr == name.rpartition(".")[2])
        stores = [node for node in alike if isinstance(node.ctx, ast.Store) and not classes.is_self(node.value)]
    if ignore_hooks:
        stores = [store for store in stores if not _only_starts_workers(program, function_of(store))]
    return _is_set(program, name, at) and all(_comes_first(program, store, at) for store in stores)


def is_ready(program: Program, name: str, call: ast.Call) -> bool:
    """Whether a global has, at this call of a pool, loader or process, the value with which the workers start."""
    if callee(call) == "Pool":  # It starts them at once.
        return _is_set(program, name, call)
    block = parent(parent(call) or call)
    if isinstance(block, ast.With) and "." not in name:  # An executor starts them inside its block.
        stores = program.bindings(name, document_of(call).tree)
        if all(function_of(store) is function_of(call) and not inside(store, block) for store in stores):
            return _is_set(program, name, call) and any(_comes_first(program, store, call) for store in stores)
    return is_final(program, name, call, ignore_hooks=True)


def _only_starts_workers(program: Program, function: ast.AST | None) -> bool:
    """Whether a function is used for nothing but an initializer, or the target of a process."""
    uses = program.uses(function.name, function) if isinstance(function, ast.FunctionDef) else []
    return bool(uses) and all(not is_called(use) and any(map(_is_hook, ancestors(use))) for use in uses)


def _is_hook(node: ast.AST) -> bool:
    if not isinstance(node, ast.keyword):
        return False
    return node.arg in ("initializer", "worker_init_fn") or (node.arg == "target" and callee(parent(node)) == "Process")


def _branches(node: ast.AST) -> list[ast.If]:
    return [above for above in ancestors(node) if isinstance(above, ast.If) and not is_guard(above)]


def _comes_first(program: Program, store: ast.AST, at: ast.AST) -> bool:
    if document_of(store) is not document_of(at):
        return False
    function = function_of(at)
    if function and not function_of(store):  # the script sets it, and must do so before it first calls the function
        calls = (call for call in find(document_of(at).tree, ast.Call) if not function_of(call))
        callers = [call for call in calls if _leads_to(program, call, function)]
        return bool(callers) and all(_comes_first(program, store, call) for call in callers)
    # What a loop makes in only some of its rounds would keep the value of that round.
    loops = [above for above in ancestors(store) if isinstance(above, (ast.For, ast.While))]
    is_kept = any(inside(branch, loop) for loop in loops for branch in _branches(at))
    return function is function_of(store) and program.bound_at(store) <= program.order(at) and not is_kept


def _leads_to(program: Program, call: ast.Call, function: ast.AST) -> bool:
    return any(program.called(inner) is function for inner in calls_in(program, call))
