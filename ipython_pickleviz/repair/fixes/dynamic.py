"""Fixes for classes, enums and wrappers that a call makes."""

from __future__ import annotations

import ast

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import Insert, Replace
from ipython_pickleviz.repair.inference import effects
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax.document import (
    document_of,
    enclosing,
    expression,
    parent,
    statement_of,
    top_statement,
)
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import (
    Function,
    callee,
    free_names,
    function_of,
    last_word,
    owner_of,
    results,
    value_of,
)


@fixer("name-after-variable")
def name_after_variable(request: Request) -> Change | None:
    """Let the class go by the name of the variable that holds it."""
    program, main = request.program, request.tracer.main
    aliases = [alias.partition(":")[::2] for alias in request.definition.aliases]
    for module, name in aliases:
        document = main if module == "__main__" else program.module(module)
        found = program.bindings(name, document.tree) if document else []
        if not found or value_of(found[-1]) is None or function_of(found[-1]):
            continue
        binding, value = found[-1], value_of(found[-1])
        kind = "function" if request.blamed.kind == "function" else "class"
        change = Change(f"Name the {kind} after its variable, `{name}`")
        if (
            isinstance(value, ast.Call)
            and program.resolve(value.func) is None
            and type_name(value) not in ("", name)
            and callee(value) != "make_dataclass"
        ):
            change.edits.append(Replace(value.args[0], f'"{name}"'))
            change.notes.append(f"Its `repr` says `{name}`.")
        if not change.edits or request.definition.module != module:
            change.edits.append(Insert(statement_of(binding), _naming(name), after=True))
        change.export(name, binding)
        return change
    installed = sorted(
        (module != request.definition.module, module, name) for module, name in aliases if module != "__main__"
    )
    if not installed or (request.culprit.stage == "return" and request.needs_module):
        return None
    _, module, name = installed[0]
    at = request.crossing_statement()
    change = Change(f"Let the class have the name that `{module}` gives it")
    spelled = change.name(program, f"{module}:{name}", at)
    change.edits.append(Insert(at, f'{spelled}.__module__, {spelled}.__qualname__ = "{module}", "{name}"'))
    return change


def type_name(call: ast.Call) -> str:
    """Return the name that a call such as ``Enum("Side", ...)`` gives its class."""
    makes_class = callee(call) in effects.CLASS_MAKERS and len(call.args) + len(call.keywords) > 1
    return str(call.args[0].value) if makes_class and call.args and isinstance(call.args[0], ast.Constant) else ""


def local_maker(request: Request) -> ast.Call | None:
    """Return the one call that makes a class of this name, if it stands in a function."""
    program, wanted = request.program, request.definition
    module = program.module(wanted.module)
    calls = [node for node in program.nodes(ast.Call) if type_name(node) == wanted.qualname.rpartition(".")[2]]
    calls = [
        call
        for call in calls
        if function_of(call) or not isinstance(parent(call), ast.Assign) or enclosing(call, ast.ClassDef)
    ]
    calls = [call for call in calls if document_of(call) is module] or calls  # Another module may use the name too.
    return calls[0] if len(calls) == 1 else None


@fixer("make-class-at-top")
def make_at_top(request: Request) -> Change | None:
    """Make the class once, at the top level, if nothing local goes into the call that makes it."""
    name = request.definition.qualname.rpartition(".")[2]
    for call in (local_maker(request), _factory_call(request, name)):
        if call and name.isidentifier() and (change := _made_once(request.program, call, name, "class")):
            return change
    return None


def _factory_call(request: Request, name: str) -> ast.Call | None:
    """Return the one call of a function of the user's that makes a class of this name."""
    calls = [call for call in request.program.nodes(ast.Call) if _returns_class(request, call, name)]
    calls = [call for call in calls if name in (getattr(item, "value", "") for item in call.args)] or calls
    return calls[0] if len(calls) == 1 else None


@fixer("name-wrapper")
def name_wrapper(request: Request) -> Change | None:
    """Give a name of its own to a library's wrapper that has taken the name of the function inside it."""
    call = next((node for node in request.tracer.trail(request.index) if isinstance(node, ast.Call)), None)
    if not request.is_wrapper or call is None or not call.args:
        return None
    statement = statement_of(call)
    target = statement.targets[0] if isinstance(statement, ast.Assign) and statement.value is call else None
    if not isinstance(target, ast.Name) or function_of(call) or len(request.program.bindings(target.id, call)) > 1:
        return _made_once(request.program, call, f"wrapped_{last_word(call.args[0]) or 'function'}", "wrapper")
    change = Change(f"Name the wrapper after its variable, `{target.id}`")
    change.edits.append(Insert(statement, _naming(target.id), after=True))
    change.export(target.id, call)
    return change


def _naming(name: str) -> str:
    return f'{name}.__module__, {name}.__qualname__ = __name__, "{name}"'


def _made_once(program: Program, call: ast.Call, wish: str, kind: str) -> Change | None:
    """Make a call's class or function once, as a global, and give it that global's name."""
    top, statement = top_statement(call), statement_of(call)
    for use in free_names(call):
        binding = program.binding(use.id, use)
        if owner_of(use.id, use) or (binding and program.order(binding) > program.order(top)):
            return None  # the call could not run above the statement that holds it
    assigned = (
        isinstance(statement, ast.Assign) and statement.value is call and ast.unparse(statement.targets[0]) == wish
    )
    is_local = assigned and isinstance(owner_of(wish, call), Function)
    moves_whole = is_local and not program.bindings(wish, document_of(call).tree)
    name = wish if moves_whole else program.fresh(wish, (call, kind), call, only_here=True)
    lines = [f"{name} = {expression(call)}"]
    if type_name(call) != name or callee(call) in ("make_dataclass", "type"):
        lines.append(_naming(name))
    change = Change(f"Make the {kind} once, as `{name}`, at the top level")
    change.edits += [Insert(top, "\n".join(lines)), Replace(statement, "") if moves_whole else Replace(call, name)]
    change.export(name, call)
    return change


def _returns_class(request: Request, call: ast.Call, name: str) -> bool:
    """Whether a call runs a function of the user's that makes and returns a class, which may have this name."""
    function = request.program.called(call)
    if function is None:
        return False
    for node in request.tracer.follow(results(function)):
        if isinstance(made := request.program.resolve(node), ast.ClassDef) and function_of(made):
            return made.name == name or "__name__" in ast.unparse(function)
        if isinstance(node, ast.Call) and callee(node) in effects.CLASS_MAKERS and len(node.args) > 1:
            return type_name(node) in (name, "")
    return False


@fixer("plain-config")
def plain_config(request: Request) -> Change | None:
    """Turn an OmegaConf config into one of plain values."""
    index = next((i for i, thing in enumerate(request.chain) if thing.type.startswith("omegaconf.")), None)
    trail = request.tracer.trail(index) if index is not None else []
    place = next((node for node in trail if not enclosing(node, ast.ClassDef) and isinstance(node, ast.Name)), None)
    if place is None:
        return None
    change = Change("Turn the config into plain values")
    omega = change.name(request.program, "omegaconf:OmegaConf", place)
    plain = f"{omega}.create({omega}.to_container({place.id}, resolve=True, enum_to_str=True))"
    change.edits.append(Replace(place, plain))
    change.notes.append("Enum members become their names, so code that compares them with members must change.")
    return change
