"""Move the compiling of a model or function, and leave its weights and its mode as they are."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

from ipython_pickleviz.repair.edits import ops
from ipython_pickleviz.repair.edits.change import Change
from ipython_pickleviz.repair.edits.scratch import copy_of, text_of
from ipython_pickleviz.repair.errors import CannotFixError
from ipython_pickleviz.repair.inference import effects
from ipython_pickleviz.repair.inference.recipe import Recipe
from ipython_pickleviz.repair.request import Request, fixer
from ipython_pickleviz.repair.syntax.document import document_of, expression, inside, parent, segment, statement_of
from ipython_pickleviz.repair.syntax.scopes import Function, callee, function_of, names_in, value_of


@dataclass
class Making:
    """The statements that make the object, which end with it in the variable ``name``."""

    name: str
    lines: list[str]
    inputs: list[ast.Name] = field(default_factory=list)


@fixer("compile-whole-model")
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
            if not function_of(call):
                compiled = segment(call, {call.args[0]: name})
                change.carry(f'_objects.drop({name}, "forward")', f'_objects.bind("{name}", {compiled})')
            return change
    return None


def keep_weights(request: Request, change: Change, recipe: Recipe, binding: ast.Name, user: ast.AST | None) -> None:
    """Only the compiling moves. The model itself stays outside, with its weights, and is fingerprinted."""
    program, name, statement = request.program, binding.id, statement_of(binding)
    call = value_of(binding)
    assert isinstance(call, ast.Call)
    model = call.args[0]
    later = [use for use in program.uses(name, binding) if program.binding(name, use) is binding]
    # A scripted model shares its weights with the eager one, but has a `training` flag of its own.
    explained = [statement, *filter(None, [user])]
    scripted = program.dotted(call.func) == "torch.jit.script" and request.blamed.is_a("torch.nn.modules.module.Module")
    switched = scripted and any(_may_switch_mode(use) for use in later if not any(inside(use, at) for at in explained))

    def keep_mode(eager: str) -> None:
        if switched and function_of(binding):
            change.notes.append(f"A later `eval()` or `train()` of `{name}` does not reach the function.")
        elif switched:
            change.edits.append(ops.Insert(request.crossing_statement(), f"{eager}.train({name}.training)"))

    if effects.opens(program, model):
        recipe.refuse_checkpoints()
        return
    recipe.steps = [step for step in recipe.steps if isinstance(step, tuple) or name not in names_in(step)]
    recipe.notes = []
    if isinstance(model, (ast.Name, ast.Attribute)) and ast.unparse(model) != name:
        keep_mode(segment(model))
        if switched:
            change.notes.append(f"`{segment(model)}` is put into the mode that `{name}` is in.")
        return
    eager = program.fresh(f"eager_{name}", (binding, "eager"), binding)
    recipe.swaps[model] = eager
    edits: list[ops.Op] = [ops.Insert(statement, f"{eager} = {segment(model)}", runs=False), ops.Replace(model, eager)]
    change.edits += edits
    maker = next((node for node in request.tracer.follow([model]) if isinstance(node, ast.Call)), None)
    if not function_of(binding) and document_of(binding).kind == "cell" and maker is not None:
        change.live.append(f'_objects.bind("{eager}", _objects.eager({name}, lambda: {expression(maker)}))')
        change.carried += edits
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
    if not function_of(function):
        change.carried.append(change.edits[-1])
    return Making(function.name, [line])
