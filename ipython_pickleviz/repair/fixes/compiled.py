"""Move the compiling of a model or function, and leave its weights and its mode as they are."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

from ipython_pickleviz.repair.change import Change
from ipython_pickleviz.repair.editing import ops
from ipython_pickleviz.repair.editing.scratch import copy_of, text_of
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.request import Request
from ipython_pickleviz.repair.source import effects
from ipython_pickleviz.repair.source.document import (
    inside,
    parent,
    segment,
    statement_of,
)
from ipython_pickleviz.repair.source.recipe import Recipe
from ipython_pickleviz.repair.source.scopes import Function, callee, function_of, value_of


@dataclass
class Making:
    """The statements that make the object, which end with it in the variable ``name``."""

    name: str
    lines: list[str]
    inputs: list[ast.Name] = field(default_factory=list)


def compile_whole_model(request: Request) -> Change | None:
    """Turn ``model.forward = torch.compile(model.forward)`` into ``model = torch.compile(model)``."""
    if request.by_name or request.index < 1 or request.blamed.step.key != "forward":
        return None
    for call in request.tracer.trail(request.index):
        statement = parent(call)
        if not isinstance(call, ast.Call) or not isinstance(statement, ast.Assign) or not call.args:
            continue
        target = statement.targets[0]
        same = ast.unparse(target) == ast.unparse(call.args[0]) and request.program.dotted(call.func) == "torch.compile"
        if same and isinstance(target, ast.Attribute) and isinstance(target.value, ast.Name):
            name = target.value.id
            change = Change(f"Compile `{name}` as a whole, which `datasets` can send")
            change.edits += [ops.Replace(target, name), ops.Replace(call.args[0], name)]
            change.notes.append(
                f"`{name}` becomes a wrapper, and the keys of its `state_dict()` start with `_orig_mod.`."
            )
            return change
    return None


def keep_weights(
    request: Request, change: Change, recipe: Recipe, making: Making, binding: ast.Name, user: ast.AST | None
) -> None:
    """Only the compiling moves. The model itself stays outside, with its weights, and is fingerprinted."""
    program, name, statement = request.program, binding.id, statement_of(binding)
    call = value_of(binding)
    assert isinstance(call, ast.Call)
    model = call.args[0]
    later = [use for use in program.uses(name, binding) if program.binding(name, use) is binding]
    # A scripted model shares its weights with the eager one, but has a `training` flag of its own.
    explained = [*recipe.nodes, *filter(None, [user])]
    scripted = program.dotted(call.func) == "torch.jit.script" and request.blamed.is_a("torch.nn.modules.module.Module")
    switched = scripted and any(_may_switch_mode(use) for use in later if not any(inside(use, at) for at in explained))

    def keep_mode(eager: str) -> None:
        if switched and function_of(binding):
            change.notes.append(f"A later `eval()` or `train()` of `{name}` does not reach the function.")
        elif switched:
            change.edits.append(ops.Insert(request.crossing_statement(), f"{eager}.train({name}.training)"))

    if effects.opens(program, model):
        return
    if isinstance(model, (ast.Name, ast.Attribute)) and ast.unparse(model) != name:
        keep_mode(segment(model))
        change.notes += [f"`{segment(model)}` is put into the mode that `{name}` is in."] * switched
        return
    alone = user is not None and all(inside(use, user) for use in later) and len(recipe.steps) == 1
    if isinstance(model, ast.Name) and alone and isinstance(statement, ast.Assign) and len(statement.targets) == 1:
        making.name = program.fresh(f"compiled_{name}", (binding, "compiled"), binding)
        recipe.swaps.update({binding: making.name, model: name})
        change.edits += [ops.Replace(statement, ""), *(ops.Replace(use, making.name) for use in later)]
        change.title = f"Move `{ast.unparse(call.func)}({name})` {change.title.partition(f'`{name}` ')[2]}"
        return
    eager = program.fresh(f"eager_{name}", (binding, "eager"), binding)
    recipe.swaps[model] = eager
    change.edits += [ops.Insert(statement, f"{eager} = {segment(model)}"), ops.Replace(model, eager)]
    keep_mode(eager)


def _may_switch_mode(use: ast.Name) -> bool:
    above = parent(use)
    if isinstance(above, ast.Attribute):
        return above.attr in ("eval", "train")
    return not (isinstance(above, ast.Call) and (above.func is use or callee(above) in ("print", "type")))


def undecorated(request: Request, change: Change, function: Function) -> Making:
    program = request.program
    found = [program.dotted(item.func if isinstance(item, ast.Call) else item) for item in function.decorator_list]
    if len(found) != 1 or found[0] not in effects.COMPILERS:
        raise CannotFixError("")
    eager = program.fresh(f"eager_{function.name}", (function, "eager"), function)
    copy = copy_of(function, decorated=False)
    line = f"{function.name} = {segment(function.decorator_list[0])}({eager})"
    text = f"{text_of(copy, [ops.Rename(copy, eager)])}\n{line}"
    change.edits.append(ops.Replace(function, text, takes_comments=True))
    return Making(function.name, [line])
