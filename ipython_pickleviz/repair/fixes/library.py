"""Repair from the user's side an object whose class lives in an installed package."""

from __future__ import annotations

import ast
import re

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import Insert, Replace
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.fixes.holders import is_settled
from ipython_pickleviz.repair.fixes.standins import fill, gains, stand_in
from ipython_pickleviz.repair.inference import effects
from ipython_pickleviz.repair.inference.recipe import recipe_for, recipe_for_value
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax.document import (
    document_of,
    find,
    indent,
    inside,
    is_guarded,
    segment,
    top_statement,
)
from ipython_pickleviz.repair.syntax.scopes import arguments_of, callee, function_of, owner_of, root_name, value_of
from ipython_pickleviz.repair.wording import snake
from ipython_pickleviz.report.facts import Thing

_INLINE = 50
_ONLY_PLAIN = (
    "Of the changes made to the `{}` since it was built, only attributes such as numbers and strings reach the workers."
)


def setting_place(request: Request) -> ast.stmt:
    """Return the statement before which a process-wide setting reaches the process that pickles."""
    if request.culprit.stage == "fork":
        raise CannotFixError("")
    if request.culprit.stage != "return" or not request.needs_module:
        return request.crossing_statement()
    producer = request.tracer.producer  # a spawned worker runs only the modules that it imports
    if producer is None or document_of(producer).kind == "cell" or is_guarded(producer):
        raise CannotFixError("")
    return top_statement(producer)


@fixer("register-reducer")
def register_reducer(request: Request) -> Change | None:
    """Tell pickle, through ``copyreg``, how all objects of the culprit's type travel."""
    known = stand_in(request, request.index)
    if known is None or not known.cls:
        return None
    if not request.site.does.fetches_items and request.blamed.type.startswith("_thread.") and request.index < 2:
        return None  # a lock that is handed to tasks is meant to be shared between them
    program, at = request.program, setting_place(request)
    short = request.blamed.type.rpartition(".")[2]
    change = Change(f"Tell pickle how to send a `{short}`", [known.note] if known.note else [], [*known.edits])
    change.notes.append(f"This holds for every `{short}` that this process pickles or copies.")
    parts = []
    direct = re.fullmatch(r"(\w+|<(?:threading|struct|importlib|zipfile)>\.\w+)\(\$?\)", known.load)
    if direct and not known.then:
        loader = fill(direct[1], request, change, at)
    else:
        loader = program.fresh(f"load_{snake(short)}", ("loader", short), at)
        value = fill(known.load, request, change, at, "saved")
        then = fill(known.then, request, change, at, "saved", "obj")
        parts.append(
            f"def {loader}(saved):\n" + indent(f"obj = {value}\n{then}\nreturn obj" if then else f"return {value}")
        )
        change.export(loader, at)
    reducer = program.fresh(f"reduce_{snake(short)}", ("reducer", short), at)
    saved = fill(known.save or "", request, change, at, "obj")
    if len(saved) > _INLINE or saved.startswith("("):
        body = f"saved = {saved}\nreturn {loader}, (saved,)"
    else:
        body = f"return {loader}, ({saved},)" if saved else f"return {loader}, ()"
    parts.append(f"def {reducer}(obj):\n{indent(body)}")
    parts.append(f"{change.name(program, 'copyreg', at)}.pickle({fill(known.cls, request, change, at)}, {reducer})")
    change.edits.append(Insert(at, "\n".join(parts)))
    return change


def _made_by_library(request: Request) -> list[tuple[int, ast.Call]]:
    """Return the library's objects around the culprit, nearest first, each with the user's call that made it."""
    found = []
    program, tracer = request.program, request.tracer
    for index in range(request.index, -1, -1):
        thing = request.chain[index]
        calls = [node for node in tracer.trail(index) if isinstance(node, ast.Call)]
        calls = [call for call in calls if program.dotted(call.func) and program.resolve(call.func) is None]
        if thing.kind == "instance" and thing.definition.origin in ("installed", "stdlib") and len(calls) == 1:
            found.append((index, calls[0]))
        if tracer.trail(index):  # the user's code made it, so what lies above did not
            break
    shared = any(base.startswith(("multiprocess", "subprocess.", "_thread.")) for base in request.blamed.bases)
    return [] if shared and found and found[0][0] == request.index else found


def _check_repeatable(request: Request, index: int, call: ast.Call) -> None:
    program = request.program
    if request.culprit.stage == "fork" or recipe_for_value(program, call).swaps or effects.is_random(program, call):
        raise CannotFixError("")
    values = arguments_of(call)
    sources = request.tracer.follow([node for value in values for node in find(value, ast.expr)])
    if any(isinstance(node, (ast.Lambda, ast.GeneratorExp)) or effects.opens(program, node) for node in sources):
        raise CannotFixError(f"`{callee(call)}` is given something that may not be picklable either")
    is_entry = request.chain[index].step.kind == "item"
    is_under_way = request.blamed.traits.started or (is_entry and request.chain[index].traits.has_position)
    if is_under_way or request.chain[index].traits.length is not None:
        raise CannotFixError(f"making the `{callee(call)}` again would lose what it holds, or how far it has come")
    if request.chain[index].is_a("torch.nn.modules.module.Module"):
        raise CannotFixError("making the model again in a worker would lose its weights")


@fixer("picklable-subclass")
def subclass(request: Request) -> Change | None:
    """Use a subclass that travels as the arguments of its constructor."""
    program = request.program
    for index, call in _made_by_library(request):
        thing = request.chain[index]
        base, short = root_name(call.func), thing.definition.qualname
        changed = any(effects.mutations(program, name, call) for name in thing.variables)
        if callee(call) != short or not thing.traits.attributes or changed or not base or owner_of(base.id, base):
            continue
        _check_repeatable(request, index, call)
        name = program.fresh(
            f"Picklable{short[0].upper()}{short[1:]}", ("subclass", short, document_of(call).key), call
        )
        change = Change(f"Create a new `{short}` in each worker, from its arguments")
        change.notes.append(_ONLY_PLAIN.format(short))
        text = (
            f"class {name}({segment(call.func)}):\n"
            '    """Travels to a worker as the arguments that it was made from."""\n\n'
            "    def __init__(self, *args, **kwargs):\n"
            "        super().__init__(*args, **kwargs)\n"
            f"        self._remake = {change.name(program, 'functools:partial', call)}(type(self), *args, **kwargs)\n\n"
            "    def __reduce_ex__(self, protocol):\n"
            f"        return self._remake, (){_plain_state(thing, 'self')}"
        )
        first = next(
            node for node in find(document_of(call).tree, ast.Call) if ast.dump(node.func) == ast.dump(call.func)
        )
        change.edits += [Insert(top_statement(first), text), Replace(call.func, name)]
        settled = all(is_settled(program, item) for item in arguments_of(call))
        if (obj := request.expression(index)) and settled and document_of(call).kind == "cell":
            remake = ", ".join([name, *map(segment, [*call.args, *call.keywords])])
            change.carry(
                f'_objects.set({obj}, "__class__", {name})',
                f'_objects.set({obj}, "_remake", __import__("functools").partial({remake}))',
            )
        change.export(name, call)
        return change
    return None


def _plain_state(thing: Thing, subject: str) -> str:
    """Return the last part of a reduce value, which holds the plain attributes as they are now."""
    gained = gains(thing)
    return f", {gained[0].replace('$', subject)}" if gained and gained[1].startswith("vars(") else ""


@fixer("remake-global")
def remake(request: Request) -> Change | None:
    """Put the statements that make a global into a function, and let it travel as a call of that."""
    program = request.program
    for index, call in _made_by_library(request):
        thing = request.chain[index]
        binding = request.tracer.global_binding(thing.variables[0]) if thing.variables else None
        if not isinstance(binding, ast.Name) or function_of(binding) or not inside(call, value_of(binding) or binding):
            continue
        own = bool(thing.traits.attributes)  # it can hold a hook of its own
        alike = [node for node in program.nodes(ast.Call) if program.dotted(node.func) == program.dotted(call.func)]
        if not own and len(alike) > 1:
            continue
        _check_repeatable(request, index, call)
        recipe, name, at = recipe_for(program, binding), binding.id, setting_place(request)
        request.require_set_up(recipe.nodes)
        maker = program.fresh(f"make_{name}", ("maker", name), binding)
        short = thing.type.rpartition(".")[2]
        change = Change(f"Create a new `{name}` in each worker", recipe.notes)
        every = f"Every `{short}` that this process pickles or copies comes back as `{maker}()`."
        change.notes.append(_ONLY_PLAIN.format(short) if own else every)
        body = indent("\n".join(recipe.lines(result=name)))
        if own:
            register = f'vars({name})["__reduce_ex__"] = lambda _: ({maker}, (){_plain_state(thing, name)})'
            change.live.append(f'_objects.set({name}, "__reduce_ex__", {name}.__reduce_ex__)')  # for undo
        else:
            register = f"{change.name(program, 'copyreg', at)}.pickle(type({name}), lambda _: ({maker}, ()))"
        late = program.order(top_statement(recipe.nodes[-1])) >= program.order(at)
        if late or not all(effects.is_static(program, use.id, use) for use in recipe.inputs(program)):
            continue
        change.edits.append(Insert(at, f"def {maker}():\n{body}\n{register}"))
        change.export(maker, at)
        return change
    return None
