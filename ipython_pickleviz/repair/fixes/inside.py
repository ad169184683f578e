"""Make a model, client or connection inside the function that uses it, so that it never has to be pickled."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass

from ipython_pickleviz.repair.edits import ops
from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.fixes.compiled import move_compiling
from ipython_pickleviz.repair.inference import effects
from ipython_pickleviz.repair.inference.compiling import compiling_of
from ipython_pickleviz.repair.inference.recipe import Recipe, recipe_for, require_unchanged
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax import scopes
from ipython_pickleviz.repair.syntax.document import (
    document_of,
    find,
    indent,
    inside,
    parent,
    segment,
    statement_of,
    statements_differ,
    top_statement,
)
from ipython_pickleviz.repair.syntax.scopes import (
    Function,
    callee,
    free_names,
    function_of,
    keyword,
    locals_of,
)
from ipython_pickleviz.repair.wording import snake

_NOTES = {
    "open-handle": "The function opens it anew, and sees only what was saved or committed.",
    "shared-handle": "Each process opens it anew, and sees only what was saved.",
    "unstable-fingerprint": "It is made at the function's first call, and cached rows keep that of an earlier run.",
    "generator": "The function starts it from the beginning.",
    "concurrency": "Each process gets its own, so it does not coordinate processes.",
}
_SETS_UP = re.compile(r"add|remove|configure|level|enable|disable|set|register|mount")
_MARKS_OF_A_RUN = ("timestamp", "random-id", "process-id")
_NOT_HASHED = "The cache of `datasets` does not notice when the data behind it changes: clear the cache then."


@dataclass
class Making:
    """The statements that make the object, which end with it in the variable ``name``."""

    name: str
    lines: list[str]
    inputs: list[ast.Name]


@fixer("make-inside-function")
def move_inside(request: Request) -> Change | None:
    """For a global or a captured variable of a function that travels as code."""
    steps = [index for index in range(1, request.index + 1) if request.chain[index].step.kind in ("global", "closure")]
    index = next((index for index in steps[::-1] if request.tracer.function(index - 1)), None)
    function = request.tracer.function(index - 1) if index else None
    if index is None or function is None:
        return None
    name = str(request.chain[index].step.key)
    uses = [use for use in free_names(function) if use.id == name]
    binding = _binding(request, uses[0], function) if uses else None
    if binding is None or isinstance(binding, (ast.arg, ast.ClassDef)):
        return None
    if name in scopes.declared(function, ast.Global) | scopes.declared(function, ast.Nonlocal):
        raise CannotFixError(f"the function assigns to `{name}`, so it cannot be given one of its own")
    label = f"`{function.name}`" if isinstance(function, Function) else "the function"
    if isinstance(binding, ast.alias):
        return _import_inside(request, function, binding, name) if isinstance(function, Function) else None
    if compiling := compiling_of(request.program, binding):
        return move_compiling(request, compiling, function, name, once=index == 1)
    change = Change(f"Make `{name}` inside {label}")
    making = _making(request, change, binding, function, index)
    _install(request, change, function, making, name, once=index == 1)
    return change


def _binding(request: Request, use: ast.Name, function: Function | ast.Lambda) -> ast.AST | None:
    """Return what gives the variable its value for the checked call. The function's other callers must agree."""
    program, call = request.program, request.crossing_statement()
    if scopes.owner_of(use.id, use) or document_of(call) not in program.namespace(document_of(use)):
        return program.binding(use.id, use)
    callers = program.uses(function.name, function) if isinstance(function, Function) else []
    found = [program.binding(use.id, use if function_of(at) else at) for at in (call, *callers)]
    follows = all(compiling_of(program, each) for each in found)
    if statements_differ(filter(None, found)) and not follows:
        raise CannotFixError(f"`{use.id}` is not the same for all that use the function; pass what makes it instead")
    return found[0]


def _import_inside(request: Request, function: Function, binding: ast.alias, name: str) -> Change:
    """A new worker imports the object as its library makes it, so the statements that set it up run there too."""
    program, line = request.program, scopes.import_text(binding)
    change = Change(f"Import `{name}` inside `{function.name}`")
    calls = (above for use in program.uses(name, function) if isinstance(above := parent(parent(use) or use), ast.Call))
    settings = [call for call in calls if _SETS_UP.match(callee(call)) and not inside(call, function)]
    if any(function_of(call) or statement_of(call) is not top_statement(call) for call in settings):
        raise CannotFixError(f"`{name}` is set up in a way that a worker could not repeat")
    if any(ast.unparse(keyword(call, "mode") or call) in ("'w'", "'x'") for call in settings):
        raise CannotFixError(f"setting `{name}` up again in each worker would empty its file")
    change.notes.append(f"A new worker imports its own `{name}`, with no other changes than those shown.")
    if settings:
        getter = program.fresh(f"set_up_{name}", (name, "set up"), function)
        main = f'vars({change.name(program, "sys", function)}.modules["__main__"])'
        steps = indent("\n".join([f'{main}["{name}"] = {name}', *map(segment, settings)]))
        body = f'"""Repeat the set-up of `{name}`, once, in a worker that lacks it."""\n{line}\n'
        body += f'if "{name}" not in {main}:\n{steps}\nreturn {name}'
        change.edits.append(ops.Insert(top_statement(function), f"def {getter}():\n{indent(body)}"))
        line = f"{name} = {getter}()"
    change.edits.append(ops.prepend(function, line))
    return change.carry()


@fixer("make-argument-inside")
def move_argument_inside(request: Request) -> Change | None:
    """For a value in ``gen_kwargs`` or ``fn_kwargs``."""
    tracer, program = request.tracer, request.program
    if request.culprit.argument not in ("gen_kwargs", "fn_kwargs") or request.index < 1 or tracer.call is None:
        return None
    key = str(request.chain[1].step.key)
    given = [
        *tracer.call.args[:1],
        *(item.value for item in tracer.call.keywords if item.arg in ("generator", "function")),
    ]
    function = program.resolve(given[0]) if given else None
    whole = next((node for node in tracer.trail(0) if isinstance(node, ast.Dict) or callee(node) == "dict"), None)
    value = next(iter(tracer.trail(1)), None)
    binding = program.binding(value.id, value) if isinstance(value, ast.Name) else None
    if not isinstance(function, Function) or whole is None or value is None or not isinstance(binding, ast.Name):
        return None
    named = [item.arg for item in (*scopes.parameters(function), *function.args.kwonlyargs)]
    if key not in named or function_of(binding) or document_of(function) not in program.namespace(document_of(binding)):
        return None
    if compiling := compiling_of(program, binding):
        return move_compiling(request, compiling, function, key, once=True, passed=value)
    if len(program.uses(function.name, function)) > 1:
        raise CannotFixError(f"`{function.name}` is also used elsewhere, so its parameter `{key}` has to stay")
    change = Change(f"Stop passing `{key}`, and make it inside `{function.name}`")
    change.edits += [ops.Replace(whole, _without(whole, value)), ops.RemoveParameter(function, key)]
    change.carried += change.edits[1:]
    _install(request, change, function, _making(request, change, binding, None, 1), key, once=True)
    return change


def _without(whole: ast.expr, value: ast.expr) -> str:
    if isinstance(whole, ast.Dict):
        pairs = ((key, item) for key, item in zip(whole.keys, whole.values, strict=True) if item is not value)
        entries = (f"{segment(key)}: {segment(item)}" if key else f"**{segment(item)}" for key, item in pairs)
        return "{" + ", ".join(entries) + "}"
    assert isinstance(whole, ast.Call)
    rest = [*whole.args, *(item for item in whole.keywords if item.value is not value)]
    return f"dict({', '.join(map(segment, rest))})"


def _making(request: Request, change: Change, binding: ast.AST, user: ast.AST | None, index: int) -> Making:
    program = request.program
    if not isinstance(binding, ast.Name):
        raise CannotFixError("")
    if request.chain[index].kind == "container" and effects.mutations(program, binding.id, binding):
        raise CannotFixError(f"`{binding.id}` is filled by other statements, which the function cannot repeat")
    if any(base.startswith(("multiprocess", "subprocess.")) for base in request.blamed.bases):
        raise CannotFixError("one made inside the function would not be shared with the other processes")
    if request.blamed.type.startswith("sqlite3.") and user is not None and effects.leaves_uncommitted(user):
        raise CannotFixError(
            "the function writes to the database without a commit, so its own connection would lose that"
        )
    if request.problem.rule == "network-client" and effects.changes_environment(program, binding):
        change.notes.append(f"`{binding.id}` is made from the environment variables as they have been changed since.")
    recipe = recipe_for(program, binding, request.unpicklable)
    _check_repeatable(request, recipe, binding, user, index)
    change.notes.append(_NOTES.get(request.problem.rule, f"Later changes to `{binding.id}` do not reach the function."))
    if request.site.does.caches:
        change.notes.append(_NOT_HASHED)
    change.notes += recipe.notes
    # Sending the saved model comes first, because that follows a later `eval()`, other weights and another model.
    change.on_request_only = index == request.index and request.blamed.is_a("torch.jit._script.ScriptModule")
    inputs = [use for use in recipe.inputs(program) if not any(inside(use, node) for node in recipe.swaps)]
    require_unchanged(program, inputs, binding.id)
    return Making(binding.id, recipe.lines(), inputs)


def _check_repeatable(request: Request, recipe: Recipe, binding: ast.Name, user: ast.AST | None, index: int) -> None:
    """Refuse where the recipe would give the function something other than what the variable holds now."""
    program, traits = request.program, request.blamed.traits
    recipe.refuse_checkpoints()
    if traits.uncommitted or traits.in_memory:
        raise CannotFixError("a connection of its own would not see all that this one holds")
    request.require_set_up(recipe.nodes)
    seeks = user is not None and any(node.attr == "seek" for node in find(user, ast.Attribute))
    started = traits.started or (request.chain[index].traits.iterator and _is_stepped(request, binding, recipe))
    if started and "r" in (traits.mode or "r") and not seeks:
        raise CannotFixError(f"part of `{binding.id}` has been read, and the function would start from its beginning")
    private = user is not None and all(inside(use, user) for use in program.uses(binding.id, binding))
    marks_run = private and index == request.index and request.culprit.details.why in _MARKS_OF_A_RUN
    if request.problem.rule == "unstable-fingerprint" and not marks_run:
        raise CannotFixError("")
    drawn = any(effects.is_random(program, node) for node in recipe.nodes)
    if drawn and request.problem.rule != "generator" and not marks_run:
        raise CannotFixError(f"`{binding.id}` is made at random, so the function would get another one")


def _is_stepped(request: Request, binding: ast.Name, recipe: Recipe) -> bool:
    """Whether earlier statements, which are not repeated, may have taken items from an iterator."""
    program, call = request.program, request.crossing_statement()
    for use in program.uses(binding.id, binding):
        looks = isinstance(above := parent(use), ast.Attribute) and not isinstance(parent(above), ast.Call)
        earlier = not function_of(use) and program.order(binding) < program.order(use) < program.order(call)
        if earlier and not looks and not any(inside(use, node) for node in recipe.nodes):
            return True
    return False


def _install(
    request: Request, change: Change, function: Function | ast.Lambda, making: Making, name: str, *, once: bool
) -> None:
    """Put the statements into a generator, which runs once; for any other function, behind a cache."""
    program = request.program
    enclosed = any(scopes.owner_of(use.id, use) for use in making.inputs)
    used = {node.id for line in making.lines for node in find(ast.parse(line), ast.Name)}
    generator = once and scopes.is_generator(function) and request.site.does.takes_generator
    if isinstance(function, Function) and generator and not (used - {name}) & set(locals_of(function)):
        lines = making.lines if name == making.name else [*making.lines, f"{name} = {making.name}"]
        if len(making.lines) == 1 and lines[0].startswith(f"{making.name} = "):
            lines = [name + lines[0].removeprefix(making.name)]
        change.edits.append(ops.prepend(function, "\n".join(lines)))
        if not enclosed:
            change.carried.append(change.edits[-1])
        return
    getter = program.fresh(f"{snake(making.name)}_for", (making.name, "getter", *making.lines), function)
    place = statement_of(function) if enclosed else top_statement(function)
    change.edits.append(
        ops.Insert(_first_place(request, place, making.name), _getter(request, change, getter, making, place))
    )
    call = f"{getter}({change.name(program, 'os', place)}.getpid())"
    change.title += ", once in each process"
    if isinstance(function, Function):
        change.edits.append(ops.prepend(function, f"{name} = {call}"))
    else:
        uses = [use for use in free_names(function) if use.id == name]
        change.edits += [ops.Replace(use, call) for use in uses]
    change.carried += [edit for edit in change.edits if inside(edit.node, function) and not enclosed]


def _first_place(request: Request, place: ast.stmt, name: str) -> ast.stmt:
    """Return the first definition that uses the name, so that all its users share one cache."""
    if function_of(place):
        return place
    users = [top_statement(use) for use in request.program.uses(name, place) if function_of(use)]
    return min([place, *users], key=request.program.order)


def _getter(request: Request, change: Change, getter: str, making: Making, at: ast.stmt) -> str:
    program, name = request.program, making.name
    lines = [*making.lines, f"return {name}"]
    if len(making.lines) == 1 and making.lines[0].startswith(f"{name} = "):
        lines = [f"return {making.lines[0].removeprefix(f'{name} = ')}"]
    head = f'def {getter}(pid):\n    """Make `{name}` once in each process."""\n'
    if request.site.pickler == "cloudpickle":  # it would send a cached function by name
        build = indent("\n".join([*making.lines, f'made["{name}", pid] = {name}']))
        home = f'made = vars({change.name(program, "sys", at)}.modules["__main__"]).setdefault("_made", {{}})'
        change.notes.append(f"Workers that are reused keep their `{name}`, also after you edit how it is made.")
        return head + indent(f'{home}\nif ("{name}", pid) not in made:\n{build}\nreturn made["{name}", pid]')
    return f"@{change.name(program, 'functools', at)}.cache\n{head}" + indent("\n".join(lines))
