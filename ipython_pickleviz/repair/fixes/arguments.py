"""Make a function that travels as code carry the globals that it uses."""

from __future__ import annotations

import ast

from ipython_pickleviz.repair.edits import ops
from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.parameters import give_values, take_values
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax import classes, scopes
from ipython_pickleviz.repair.syntax.document import document_of, find, inside, is_guarded, parent, segment
from ipython_pickleviz.repair.syntax.scopes import Function, function_of, global_names


@fixer("pass-globals")
def pass_globals(request: Request) -> Change | None:
    """Turn the globals into parameters, whose defaults travel with the function."""
    functions = (request.tracer.function(index) for index in range(len(request.chain)))
    first = next(filter(None, functions), None)
    if first is None:
        return None
    label = f"`{first.name}`" if isinstance(first, Function) else "the lambda"
    change = Change(f"Pass {label} the globals that it uses")
    waiting: list[Function | ast.Lambda] = [first]
    for function in waiting:
        for name in _carry(request, change, function):
            binding = request.program.binding(name, function)
            owned = classes.methods(binding) if isinstance(binding, ast.ClassDef) else [binding]
            waiting += [node for node in owned if isinstance(node, Function) and node not in waiting]
    return change if change.edits else None


def _carry(request: Request, change: Change, function: Function | ast.Lambda) -> list[str]:
    """Edit one function, and return the globals that now travel with it."""
    program = request.program
    uses = [use for use in global_names(function) if function_of(use) is not function_of(function)]
    bindings = {use.id: found[-1] for use in uses if (found := program.bindings(use.id, use))}
    if document_of(function).kind != "cell":
        bindings = {name: binding for name, binding in bindings.items() if is_guarded(binding)}
    if any(find(function, ast.Global)) or any(inside(function, binding) for binding in bindings.values()):
        raise CannotFixError("the function assigns to a global or refers to itself, which a copy in a worker cannot do")
    late = [name for name, binding in bindings.items() if program.order(binding) > program.order(function)]
    if isinstance(function, ast.Lambda):
        if bindings and (late or function.args.kwarg):
            raise CannotFixError("the lambda uses a global that gets its value later")
        signature = scopes.signature_with(function, {name: name for name in bindings})
        if bindings:
            change.edits.append(ops.Replace(function, f"lambda {signature}: {segment(function.body)}"))
        change.carried += change.edits[-1:]
        return list(bindings)
    imports = [binding for binding in bindings.values() if isinstance(binding, ast.alias)]
    if imports:
        lines = (
            scopes.import_text(alias)
            for binding in imports
            for alias in program.bindings(scopes.bound_name(binding) or "", function)
            if isinstance(alias, ast.alias)
        )
        change.edits.append(ops.prepend(function, "\n".join(dict.fromkeys(lines))))
    values = [name for name, binding in bindings.items() if binding not in imports]
    early = [name for name in values if name not in late]
    change.edits += [ops.AddParameter(function, name, name) for name in early]
    change.carried += [edit for edit in change.edits if inside(edit.node, function)]
    if late := [name for name in values if name in late]:
        if isinstance(parent(function), ast.ClassDef):
            raise CannotFixError(f"`{late[0]}` gets its value after the class is defined")
        take_values(program, change, function, late)
        give_values(program, change, function, late)
    if values:
        change.notes.append("After giving one of these globals a new value, run the function's definition again.")
    return values
