"""Fixes for lambdas, closures and local classes."""

from __future__ import annotations

import ast

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import Decorate, Insert, Replace
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.fixes.hoisting import Hoister
from ipython_pickleviz.repair.inference.effects import is_static
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax.document import (
    document_of,
    enclosing,
    expression,
    find,
    indent,
    inside,
    parent,
    segment,
    top_statement,
)
from ipython_pickleviz.repair.syntax.scopes import (
    Definition,
    Function,
    callee,
    free_names,
    function_of,
    home,
    last_word,
    owner_of,
    parameters,
)
from ipython_pickleviz.report.facts import FILE

_EMPTY = ("[]", "{}", "set()", "list()", "dict()")


@fixer("name-lambda")
def name_lambda(request: Request) -> Change | None:
    """Turn a lambda into a named function."""
    found = request.program.lambdas(request.definition)
    found = [node for node in found if enclosing(node, ast.Lambda) not in found]
    if missing_keys(request):
        return None  # as a function, it would read another dict than the one that was sent
    change = Change("Turn the lambda into a named function")
    hoister = Hoister(request, change)
    for node in found:
        outer = enclosing(node, ast.Lambda)
        hoister.lambda_(outer if outer and not outer.args.args and _only_makes(outer, node) else node)
    traits = request.blamed.traits
    if traits.freevars == traits.globals == () and len(found) == 1 and not found[0].args.defaults:
        change.observed = "The lambda that was checked uses no variable from around it."
    return change if found else None


@fixer("name-lambda")
def name_task(request: Request) -> Change | None:
    """A forked worker finds a function by its name, so a lambda that the checked cell gives a pool needs no helper."""
    found = request.program.lambdas(request.definition)
    in_cell = all(document_of(node) is request.tracer.main for node in found)
    return name_lambda(request) if request.is_task and not request.needs_module and in_cell else None


@fixer("dict-with-missing")
def missing_keys(request: Request) -> Change | None:
    """A ``defaultdict`` whose factory reads that very dict cannot be pickled with a function, but can as a class."""
    program, found = request.program, request.program.lambdas(request.definition)
    call = parent(found[0]) if len(found) == 1 else None
    targets = getattr(parent(call), "targets", []) if call else []
    if not isinstance(call, ast.Call) or callee(call) != "defaultdict" or len(targets) != 1:
        return None
    body, target = found[0].body, targets[0]
    reads: dict[ast.AST, str] = {
        node: "self" for node in find(body, type(target)) if ast.unparse(node) == ast.unparse(target)
    }
    others = [use for use in free_names(body) if not any(inside(use, read) for read in reads)]
    if not reads or any(owner_of(use.id, use) or not is_static(program, use.id, use) for use in others):
        return None
    name = program.fresh(f"{last_word(target).title().replace('_', '')}Dict", (call, "missing"), call)
    method = f"def __missing__(self, key):\n    self[key] = value = {expression(body, reads)}\n    return value"
    change = Change(f"Let `{last_word(target)}` make its own missing entries", ["It is no longer a `defaultdict`."])
    rest = ", ".join(map(segment, [*call.args[1:], *call.keywords]))
    change.edits += [
        Insert(top_statement(call), f"class {name}(dict):\n{indent(method)}"),
        Replace(call, f"{name}({rest})"),
    ]
    change.export(name, call)
    owner = request.index - 1
    if owner >= 0 and request.chain[owner].is_a("collections.defaultdict"):
        return request.converted(change, f"_objects.replace($, {request.live_name(name, call)}($))", owner)
    return change


def _only_makes(outer: ast.Lambda, inner: ast.Lambda) -> bool:
    """Whether it is ``lambda: defaultdict(inner)``, which is repaired as a whole."""
    return isinstance(outer.body, ast.Call) and outer.body.args == [inner] and isinstance(inner.body, ast.Constant)


def _local_source(request: Request) -> Definition | None:
    """Return the local class or function that is to blame."""
    wanted, program = request.definition, request.program
    node: ast.AST | None = program.function(wanted) or program.definition(wanted)
    while isinstance(node, Definition) and isinstance(home(node), ast.ClassDef):
        node = home(node)
    return node if isinstance(node, Definition) and function_of(node) else None


@fixer("lift-definition")
def lift_definition(request: Request) -> Change | None:
    """Move a local function or class to the top of its cell or file."""
    source = _local_source(request)
    if source is None:
        return None
    change = Change(f"Define `{source.name}` at the top level")
    if isinstance(source, ast.ClassDef) and _has_state(source):
        if request.site.target == FILE:
            raise CannotFixError(f"`{source.name}` has attributes that change, and a file holds only a class's name")
        change.notes.append(f"All calls of its function will share one `{source.name}`, with its class attributes.")
    Hoister(request, change).definition(source)
    return change


def _has_state(cls: ast.ClassDef) -> bool:
    """Whether its function assigns to an attribute of it, or one starts as an empty container."""
    stores = (node for node in find(function_of(cls) or cls, ast.Attribute) if isinstance(node.ctx, ast.Store))
    values = [
        ast.unparse(item.value) for item in cls.body if isinstance(item, (ast.Assign, ast.AnnAssign)) and item.value
    ]
    return any(ast.unparse(node.value) == cls.name for node in stores) or any(it in _EMPTY for it in values)


@fixer("add-functools-wraps")
def wrap_decorated(request: Request) -> Change | None:
    """Let a decorator's wrapper take the name of the function that it replaces."""
    wrapper, program = _local_source(request), request.program
    decorator = function_of(wrapper) if wrapper else None
    if not isinstance(wrapper, Function) or not isinstance(decorator, Function) or wrapper.decorator_list:
        return None
    outer = top_statement(decorator)
    decorated = [
        node
        for node in program.nodes(ast.FunctionDef)
        if any(program.resolve(getattr(item, "func", item)) is outer for item in node.decorator_list)
    ]
    if not decorated or len(parameters(decorator)) != 1:
        return None
    change = Change(f"Add `functools.wraps` to `{wrapper.name}`")
    wraps = change.name(program, "functools:wraps", wrapper)
    change.edits.append(Decorate(wrapper, f"{wraps}({parameters(decorator)[0].arg})"))
    for node in decorated:
        if node.name in request.blamed.variables:
            change.export(node.name, node)
    return change
