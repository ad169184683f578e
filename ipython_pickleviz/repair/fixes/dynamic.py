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
    segment,
    statement_of,
    top_statement,
)
from ipython_pickleviz.repair.syntax.program import Program
from ipython_pickleviz.repair.syntax.scopes import (
    callee,
    free_names,
    function_of,
    last_word,
    locals_of,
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
        change = Change(f"Let the {kind} go by its variable's name, `{name}`")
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
        if request.needs_module:
            change.export(name, binding)
        return change
    installed = sorted(
        (module != request.definition.module, module, name) for module, name in aliases if module != "__main__"
    )
    if not installed or (request.culprit.stage == "return" and request.needs_module):
        return None
    _, module, name = installed[0]
    at = request.crossing_statement()
    change = Change(f"Let the class go by the name that `{module}` gives it")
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
    program.module(wanted.module)
    calls = [node for node in program.nodes(ast.Call) if type_name(node) == wanted.qualname.rpartition(".")[2]]
    calls = [
        call
        for call in calls
        if function_of(call) or not isinstance(parent(call), ast.Assign) or enclosing(call, ast.ClassDef)
    ]
    return calls[0] if len(calls) == 1 else None


@fixer("make-class-at-top")
def make_at_top(request: Request) -> Change | None:
    """Make the class once, at the top level, if nothing local goes into it."""
    program, call = request.program, local_maker(request)
    if call is None or not _is_global_only(program, call) or not type_name(call).isidentifier():
        return None
    top, name = top_statement(call), type_name(call)
    if program.bindings(name, document_of(call).tree):
        name = program.fresh(name, call, call)
    change = Change(f"Make the class `{name}` once, at the top level")
    text = f"{name} = " + segment(call, {call.args[0]: f'"{name}"'})
    if callee(call) in ("make_dataclass", "type"):
        text += f"\n{name}.__module__ = __name__"
    statement = statement_of(call)
    same = isinstance(statement, ast.Assign) and statement.value is call and ast.unparse(statement.targets[0]) == name
    if not same and name in locals_of(function_of(call) or call):
        return None
    change.edits += [Insert(top, text), Replace(statement, "") if same else Replace(call, name)]
    if request.needs_module:
        change.export(name, call)
    return change


@fixer("call-factory-at-top")
def name_at_call(request: Request) -> Change | None:
    """Call the user's class factory once, at the top level, and let the class go by the name that it is given there."""
    program, short = request.program, request.definition.qualname.rpartition(".")[2]
    program.module(request.definition.module)
    calls = [call for call in program.nodes(ast.Call) if _returns_class(request, call, short)]
    calls = [call for call in calls if short in (getattr(item, "value", "") for item in call.args)] or calls
    return _pinned(request, calls[0], short, "class") if len(calls) == 1 and short.isidentifier() else None


@fixer("name-wrapper")
def name_wrapper(request: Request) -> Change | None:
    """Give a name of its own to a library's wrapper that has taken the name of the function inside it."""
    call = next((node for node in request.tracer.trail(request.index) if isinstance(node, ast.Call)), None)
    if not request.is_wrapper or call is None or not call.args:
        return None
    statement = statement_of(call)
    target = statement.targets[0] if isinstance(statement, ast.Assign) and statement.value is call else None
    if not isinstance(target, ast.Name) or function_of(call) or len(request.program.bindings(target.id, call)) > 1:
        return _pinned(request, call, f"wrapped_{last_word(call.args[0]) or 'function'}", "wrapper")
    change = Change(f"Let the wrapper go by its variable's name, `{target.id}`")
    change.edits.append(Insert(statement, _naming(target.id), after=True))
    if request.needs_module:
        change.export(target.id, call)
    return change


def _naming(name: str) -> str:
    return f'{name}.__module__, {name}.__qualname__ = __name__, "{name}"'


def _is_global_only(program: Program, call: ast.Call) -> bool:
    """Whether a call could just as well run at the top level, above the statement that holds it."""
    bindings = (program.binding(use.id, use) for use in free_names(call))
    late = any(node and program.order(node) > program.order(top_statement(call)) for node in bindings)
    return not late and not any(owner_of(use.id, use) for use in free_names(call))


def _pinned(request: Request, call: ast.Call, wish: str, kind: str) -> Change | None:
    """Make a call's class or function once, as a global, and give it that global's name."""
    if not _is_global_only(request.program, call):
        return None
    name = request.program.fresh(wish, (call, kind), call, only_here=True)
    change = Change(f"Make the {kind} once, as `{name}`, at the top level")
    change.edits += [Insert(top_statement(call), f"{name} = {expression(call)}\n{_naming(name)}"), Replace(call, name)]
    if request.needs_module:
        change.export(name, call)
    return change


def _returns_class(request: Request, call: ast.Call, name: str) -> bool:
    """Whether a call runs a function of the user's that makes and returns a class, which may have this name."""
    function = request.program.called(call)
    for node in request.tracer.follow(results(function)) if function else ():
        if isinstance(made := request.program.resolve(node), ast.ClassDef) and function_of(made):
            return made.name == name or "__name__" in ast.unparse(function or node)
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
