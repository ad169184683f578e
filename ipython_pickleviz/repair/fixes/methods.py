"""Fixes for bound methods, which travel as their whole owner and a name."""

from __future__ import annotations

import ast

from ipython_pickleviz.repair.edits import ops
from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.rewrite import clash
from ipython_pickleviz.repair.edits.scratch import copy_of, text_of
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.fixes.captures import is_settled, reads_names
from ipython_pickleviz.repair.fixes.hoisting import Hoister
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax import classes, scopes
from ipython_pickleviz.repair.syntax.document import document_of, enclosing, find, parent, segment, top_statement
from ipython_pickleviz.repair.syntax.program import unused
from ipython_pickleviz.repair.syntax.scopes import Function, names_in


@fixer("detach-method")
def detach_method(request: Request) -> Change | None:
    """Move the method's body into a function, and pass that with the attributes that it reads."""
    program, tracer = request.program, request.tracer
    index = next((i for i in range(request.index - 1, -1, -1) if request.chain[i].kind == "method"), None)
    method = tracer.function(index) if index is not None else None
    owner = parent(method) if method else None
    if index is None or not isinstance(method, Function) or not isinstance(owner, ast.ClassDef):
        return None
    if method.decorator_list or owner is not top_statement(owner) or _is_overridden(request, method):
        return None

    def fits(node: ast.expr) -> bool:
        above = parent(node)
        return isinstance(node, ast.Attribute) and node.attr == method.name and getattr(above, "func", None) is not node

    places = [node for node in tracer.makers(index, fits) if isinstance(node, ast.Attribute)]
    attributes = _attributes(method)
    if not places or attributes is None or request.chain[min(index + 2, request.index)].step.key in attributes:
        return None
    if request.failing_attributes(index + 1) & set(attributes) or (attributes and reads_names(program)):
        return None
    if not all(is_settled(request, owner, name, place) for name in attributes for place in places):
        return None
    change = Change(f"Detach `{method.name}` from its `{owner.name}`")
    name = program.fresh(f"_{method.name.strip('_')}", (method, "detached"), method)
    change.edits += [ops.Insert(owner, _function(method, name, attributes)), _delegation(method, name, attributes)]
    for place in places:
        if attributes and not isinstance(place.value, (ast.Name, ast.Attribute)):
            return None
        spelled = name
        if document_of(place) not in program.namespace(document_of(owner)):
            spelled = change.name(program, f"{request.chain[index].definition.module}:{name}", place)
        values = [f"{segment(place.value)}.{attribute}" for attribute in attributes]
        change.edits.append(ops.Replace(place, change.partial(program, spelled, values, place)))
    change.export(name, owner)
    subject, function = request.expression(index), request.live_name(name, owner)
    if not subject:  # each crossing binds the method anew, or no variable leads to it
        return change.carry() if index == 0 else change
    given = ", ".join([function, *(f"{subject}.__self__.{attribute}" for attribute in attributes)])
    return change.carry(f'_objects.replace({subject}, __import__("functools").partial({given}))')


def _is_overridden(request: Request, method: Function) -> bool:
    heirs = (
        node for node in request.program.nodes(ast.ClassDef) if parent(method) in request.program.lineage(node)[1:]
    )
    return any(classes.method([heir], method.name) for heir in heirs)


def _attributes(method: Function) -> list[str] | None:
    """Return the attributes that the method reads; ``None`` if it does anything else with its instance."""
    found = []
    for node in find(method, ast.Name):
        above = parent(node)
        if node.id in ("super", "__class__"):
            return None
        if classes.is_self(node) and enclosing(node, ast.ClassDef) is parent(method):
            if not isinstance(above, ast.Attribute) or not isinstance(above.ctx, ast.Load) or above.attr[:2] == "__":
                return None
            found.append(above.attr)
    return list(dict.fromkeys(found))


def _function(method: Function, name: str, attributes: list[str]) -> str:
    copy = copy_of(method)
    assert isinstance(copy, Function)
    instance = scopes.parameters(copy)[0].arg
    taken = names_in(copy)
    names = {attribute: unused(attribute, taken) for attribute in attributes}
    edits: list[ops.Op] = [ops.Rename(copy, name), ops.RemoveParameter(copy, instance)]
    edits += [ops.AddParameter(copy, names[attribute], leading=True) for attribute in attributes[::-1]]
    reads = (
        node for node in find(copy, ast.Attribute) if isinstance(node.value, ast.Name) and node.value.id == instance
    )
    return text_of(copy, edits + [ops.Replace(node, names[node.attr]) for node in reads])


def _delegation(method: Function, name: str, attributes: list[str]) -> ops.Replace:
    instance, *rest = (item.arg for item in scopes.parameters(method))
    arguments = [*(f"{instance}.{attribute}" for attribute in attributes), *rest]
    arguments += [f"*{method.args.vararg.arg}"] if method.args.vararg else []
    arguments += [f"{item.arg}={item.arg}" for item in method.args.kwonlyargs]
    arguments += [f"**{method.args.kwarg.arg}"] if method.args.kwarg else []
    copy = copy_of(method)
    first, *others = copy.body
    edits: list[ops.Op] = [ops.Replace(first, f"return {name}({', '.join(arguments)})", takes_comments=True)]
    return ops.Replace(method, text_of(copy, edits + [ops.Replace(item, "") for item in others]), takes_comments=True)


@fixer("make-method-findable")
def findable_method(request: Request) -> Change | None:
    """A bound method is loaded as ``getattr(owner, its name)``, which fails if it goes by another name there."""
    is_lost = request.culprit.cause == "replaced-method" or request.culprit.error.startswith("AttributeError")
    if request.blamed.kind != "method" or not is_lost:
        return None
    method = request.tracer.function(request.index)
    owner = parent(method) if method else None
    if isinstance(method, Function) and isinstance(owner, ast.ClassDef) and method.name[:2] == "__" != method.name[-2:]:
        uses = [node for node in find(owner, ast.Attribute) if node.attr == method.name]
        taken = {node.attr for node in request.program.nodes(ast.Attribute)}
        taken |= {node.name for node in request.program.nodes(*scopes.FUNCTIONS)}
        name = unused(method.name[1:], taken)
        edits = [ops.Replace(use, f"{segment(use.value)}.{name}") for use in uses]
        return Change(
            f"Rename `{method.name}` to `{name}`, which pickle can look up", edits=[ops.Rename(method, name), *edits]
        )
    change = Change("Bind the function with `functools.partial`")
    for call in request.tracer.makers(request.index, lambda node: scopes.callee(node) in ("MethodType", "__get__")):
        if not isinstance(call, ast.Call) or not call.args:
            continue
        partial = change.name(request.program, "functools:partial", call)
        if scopes.callee(call) == "MethodType":
            change.edits.append(ops.Replace(call.func, partial))
        elif isinstance(call.func, ast.Attribute):
            change.edits.append(ops.Replace(call, f"{partial}({segment(call.func.value)}, {segment(call.args[0])})"))
    if isinstance(method, Function) and isinstance(owner, ast.Module):
        change.export(method.name, method)
    elif change.edits and method and (isinstance(method, ast.Lambda) or scopes.function_of(method)):
        return _with_function_at_top(request, change, method)
    return change if change.edits else None


def _with_function_at_top(request: Request, change: Change, function: Function | ast.Lambda) -> Change:
    """A ``partial`` sends its function by name, which a local function or a lambda does not have."""
    lifted = Change("")
    try:
        hoister = Hoister(request, lifted)
        if isinstance(function, ast.Lambda):
            hoister.lambda_(function)
        else:
            hoister.definition(function)
    except CannotFixError:
        return change  # the next check finds the function, and has other ways to send it
    if not clash(list(dict.fromkeys([*change.edits, *lifted.edits]))):
        change.take_in(lifted)
    return change
