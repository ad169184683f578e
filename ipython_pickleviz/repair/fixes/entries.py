"""Let each handle in a list or dict travel as the call that opened it, wherever it has been put since."""

from __future__ import annotations

import ast
import re

from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.ops import Insert, Wrap
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.fixes.passed import maker_for
from ipython_pickleviz.repair.fixes.standins import fill
from ipython_pickleviz.repair.inference import effects
from ipython_pickleviz.repair.inference.recipe import Recipe, recipe_for_entry
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax.document import document_of, find, outermost
from ipython_pickleviz.repair.syntax.scopes import arguments_of
from ipython_pickleviz.repair.wording import snake

_REOPEN = '''\
def {name}(handle, reopen):
    """Have pickle send this handle as a call of `reopen`, so that each worker opens its own."""
    vars(handle)["__reduce_ex__"] = lambda protocol: ({reduced})
    return handle'''
_REOPEN_AT = """\
def {name}(reopen, position):
    handle = reopen()
    handle.seek(position)
    return handle"""


@fixer("reopen-each")
def reopen_each(request: Request) -> Change | None:
    """Have each handle remember the call that made it. The container then travels as it is."""
    thing, program = request.blamed, request.program
    is_entry = thing.step.kind == "item" and thing.traits.has_dict and not thing.traits.closed
    is_library = thing.definition.origin in ("installed", "stdlib")
    if not is_entry or not is_library or request.problem.rule not in ("open-handle", "unknown", "fails-to-rebuild"):
        return None
    if request.culprit.stage == "return" or thing.is_a("torch.nn.modules.module.Module", "BaseException"):
        return None
    if thing.traits.length is not None or (thing.traits.iterator and not thing.traits.has_position):
        return None
    calls = [node for node in request.tracer.trail(request.index) if isinstance(node, ast.Call)]
    calls = [call for call in calls if program.called(call) is None]
    if not calls or not all(program.dotted(call.func) for call in calls):
        return None
    short = thing.type.rpartition(".")[2]
    change = Change(f"Open each `{short}` again in each worker")
    change.notes.append(f"Each worker repeats the call that made a `{short}`. Later changes do not reach the workers.")
    for call in calls:
        recipe, result = recipe_for_entry(program, call)
        _check_repeatable(request, recipe)
        change.notes += recipe.notes
        maker = maker_for(program, change, recipe, call, f"open_{snake(short)}", result)
        change.edits.append(Wrap(call, f"{_define_reopening(request, change, call)}(", f", {maker})"))
    return change


def _check_repeatable(request: Request, recipe: Recipe) -> None:
    program = request.program
    request.require_set_up(recipe.nodes)
    if request.has_left_folder:
        raise CannotFixError("the working directory changes, so the same path may lead a worker to another file")
    for node in recipe.nodes:
        arguments = [item for call in find(node, ast.Call) for item in arguments_of(call)]
        if any(re.fullmatch(r"([wax]|r\+|rb\+)[bt+]?", str(getattr(item, "value", ""))) for item in arguments):
            raise CannotFixError("the files are open for writing, and workers would write over each other")
        if effects.is_random(program, node) or effects.WRITES in effects.side_effects(program, node):
            raise CannotFixError("opening it again in a worker would not give the same")


def _define_reopening(request: Request, change: Change, at: ast.AST) -> str:
    """Define the function that marks a handle, and return its name."""
    program, key, traits = request.program, document_of(at).key, request.blamed.traits
    reduced = "reopen, ()"
    if traits.has_position:
        seeker = program.fresh("reopen_at", ("reopen_at", key), at)
        change.edits.append(Insert(outermost(at), _REOPEN_AT.format(name=seeker)))
        change.export(seeker, at)
        position = "<position_of>($)" if request.blamed.is_a("_io._TextIOBase") else "$.tell()"
        reduced = f"{seeker}, (reopen, {fill(position, request, change, at, 'handle')})"
    name = program.fresh("reopen_in_workers", ("reopen_in_workers", key, reduced), at)
    change.edits.append(Insert(outermost(at), _REOPEN.format(name=name, reduced=reduced)))
    return name
